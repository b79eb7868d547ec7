"""Test sets and the measures taken on them, for a bundle's report and for the lab."""
