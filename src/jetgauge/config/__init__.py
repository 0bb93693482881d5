"""The schema of the workflow's config, which is validated before any job starts."""
