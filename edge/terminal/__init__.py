"""The door terminal: camera, visits, policy, doors and the audit log."""
