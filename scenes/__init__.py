"""Procedural scenes and skies, for the demo, examples and tests."""

from wrender.scenes.skies import SKIES, sky
from wrender.scenes.still_life import still_life
from wrender.scenes.studio import dome, photograph

__all__ = ["SKIES", "dome", "photograph", "sky", "still_life"]
