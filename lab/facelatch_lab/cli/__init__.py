"""The commands of `facelatch` that the lab supplies."""
