"""The experiments of the companion methods' papers, each beside its baselines and the main path."""
