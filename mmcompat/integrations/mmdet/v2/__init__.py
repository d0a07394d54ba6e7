"""mmdet 2.x."""
