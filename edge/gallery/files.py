"""Moved to edge.system.files."""

from edge.system.files import locked, replacing, sync, take_owner

__all__ = ["locked", "replacing", "sync", "take_owner"]
