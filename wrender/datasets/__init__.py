"""Posed photos, and the folder layouts that they come in."""
