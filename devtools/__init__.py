"""Code behind `scripts/` and the tests. It is not shipped."""
