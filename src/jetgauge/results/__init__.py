"""Result paths, and the score, likelihood and weight files with their summaries."""
