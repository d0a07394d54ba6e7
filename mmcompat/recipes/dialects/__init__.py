"""Where each line's configs keep things."""
