"""Look at a scene: its up axis, camera files and the viewer."""
