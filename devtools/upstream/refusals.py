"""Upstream's tests that fail with mmcompat on purpose: a pattern for their names, and the reason."""

REFUSALS = {
    "test_deformconv_float": "It expects an error for a batch that `im2col_step` does not divide. Any batch works.",
}
