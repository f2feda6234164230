"""Procedural scenes and skies, for the demo, examples and tests."""

from wrender.scenes.moving import film, hopping_ball
from wrender.scenes.shapes import cloud, plane, sphere, torus
from wrender.scenes.skies import SKIES, sky
from wrender.scenes.still_life import still_life
from wrender.scenes.studio import dome, photograph, write_tensoir

__all__ = [
    "SKIES",
    "cloud",
    "dome",
    "film",
    "hopping_ball",
    "photograph",
    "plane",
    "sky",
    "sphere",
    "still_life",
    "torus",
    "write_tensoir",
]
