"""From the rows of a table to jets, through a column mapping."""
