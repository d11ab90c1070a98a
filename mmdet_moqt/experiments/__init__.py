"""Sweeps, comparisons and benchmarks."""
