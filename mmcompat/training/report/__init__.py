"""The page that a training run leaves."""
