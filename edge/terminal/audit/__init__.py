"""The audit log: every decision, alarm and administrative change, in order, in a keyed hash chain."""

from edge.terminal.audit.log import AuditLog, find_log_damage
from edge.terminal.audit.records import AuditError, Entry, Filter, LogHead, Verification

__all__ = ["AuditError", "AuditLog", "Entry", "Filter", "LogHead", "Verification", "find_log_damage"]
