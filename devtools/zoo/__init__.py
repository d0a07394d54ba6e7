"""A comparison with stock, and a run on two ranks, for a config of every family that mmdet ships."""
