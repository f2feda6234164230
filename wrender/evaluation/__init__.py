"""Score a scene against the truth, and a gradient against finite differences."""
