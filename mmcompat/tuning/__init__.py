"""A faster step on the CPU, with the same parameters and the same result."""
