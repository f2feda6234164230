"""Scenes, and the light transport that renders them."""
