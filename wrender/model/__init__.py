"""Cameras, lights, materials, geometry and neural fields."""
