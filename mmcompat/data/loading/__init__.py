"""From samples to batches: label maps, padding, seeded order and retries."""
