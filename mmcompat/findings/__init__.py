"""What is found in a dataset: stable codes, and the entries filed under them."""

from mmcompat.findings.codes import CODES, Severity
from mmcompat.findings.entries import Entry, Finding, group, render

__all__ = ["CODES", "Entry", "Finding", "Severity", "group", "render"]
