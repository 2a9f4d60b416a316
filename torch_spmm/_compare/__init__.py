"""Checks and times a product beside its peers, for the command line and the benchmarks."""
