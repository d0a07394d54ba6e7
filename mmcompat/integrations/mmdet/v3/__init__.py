"""mmdet 3.x."""
