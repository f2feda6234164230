"""Turn a fit into a textured mesh that other programs open."""
