"""The facelatch runtime."""
