"""The enrolled people: their encrypted store, the masked index over it, and the thresholds for its size."""
