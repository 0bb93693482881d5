"""Errors, atomic writes, HDF5 and CSV files, and downloads."""
