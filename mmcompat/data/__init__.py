"""Annotations, their repairs, and batches. Training and validation both read through here."""
