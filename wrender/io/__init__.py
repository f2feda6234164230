"""Plain files: images, sRGB and tensor archives, each written completely or not at all."""
