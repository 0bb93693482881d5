"""A generative model of jets with an exact likelihood (arXiv:2411.02628)."""
