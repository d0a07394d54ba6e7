"""Stock mmdet against mmcompat, alternately, in one run."""
