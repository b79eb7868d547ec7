"""Evaluation, benchmarks and the four companion methods: what a door does not need."""
