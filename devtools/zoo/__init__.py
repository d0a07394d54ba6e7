"""Two training steps and an evaluation, on two ranks, for a config of every family that mmdet ships."""
