"""Upstream's own tests, with mmcompat on."""
