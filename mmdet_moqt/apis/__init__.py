"""Inference and export."""
