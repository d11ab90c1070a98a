"""Plots, overlays and HTML."""
