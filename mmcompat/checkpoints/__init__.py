"""Reading, matching and writing weights."""
