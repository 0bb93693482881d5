"""Metrics on NumPy arrays. Every function takes event weights, which may be negative."""
