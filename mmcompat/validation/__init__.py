"""Checks over what `data` read, and their report."""
