"""One module for each table. The rule tabulate_NAME calls NAME.write_tables."""
