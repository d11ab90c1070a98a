"""Data sets, layouts, checks, conversion, transforms and the synthetic set."""
