"""Plumbing that knows nothing of faces: SQLite, files, the clock and child processes."""
