"""Trainings between samples, and the choice of r."""
