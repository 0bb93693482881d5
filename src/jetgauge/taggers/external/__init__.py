"""Taggers that were trained with weaver. No module of this package imports torch."""
