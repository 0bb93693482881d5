"""A surrogate that places each particle relative to a harder one, without bins."""
