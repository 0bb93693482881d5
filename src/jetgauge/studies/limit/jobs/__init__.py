"""The jobs of the limit study that neither train a model nor write a table."""
