"""Faster ways to compute standard layers. None changes what the model computes."""
