"""Fingerprints, resources, locks and provenance for the workflow's jobs."""
