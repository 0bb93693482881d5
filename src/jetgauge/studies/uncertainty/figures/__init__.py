"""The figures of the uncertainty study."""
