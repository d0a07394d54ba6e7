"""Upstream's tests that fail with mmcompat on purpose: a pattern for their names, and the reason."""

from __future__ import annotations

REFUSALS: dict[str, str] = {}
