"""The four companion methods, and what they share."""
