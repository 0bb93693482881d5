"""The figures of the interpolation study."""
