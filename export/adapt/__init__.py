"""Learns a frozen trunk's mask dictionary, choosing everything on people that it did not learn from."""
