"""For each of the three questions: its answer, its checks and its tables."""
