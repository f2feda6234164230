"""Images, datasets and stored scenes."""
