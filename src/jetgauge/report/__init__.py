"""The figures and claims of all studies, and the HTML page that shows them with the tables."""
