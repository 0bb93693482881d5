"""The figures of the limit study."""
