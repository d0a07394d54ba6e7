"""mmcv 1.x's runners."""
