"""Score a scene against the truth."""
