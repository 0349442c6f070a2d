"""A diagnosis as one HTML file, with charts and the log around its evidence."""
