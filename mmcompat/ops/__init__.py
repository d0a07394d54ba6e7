"""mmcv's compiled ops in plain torch, with mmcv's signatures. They run on any device."""
