"""Measures accuracy on labelled photos, through the same code that runs at the door."""
