"""Moved to edge.system.sqlite."""

from edge.system.sqlite import connect

__all__ = ["connect"]
