"""Recover a scene from posed photos."""
