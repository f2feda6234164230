"""Procedural scenes and skies, for the demo, examples and tests."""

from wrender.scenes.shapes import cloud, plane, sphere, torus
from wrender.scenes.skies import SKIES, sky
from wrender.scenes.still_life import still_life
from wrender.scenes.studio import dome, photograph

__all__ = ["SKIES", "cloud", "dome", "photograph", "plane", "sky", "sphere", "still_life", "torus"]
