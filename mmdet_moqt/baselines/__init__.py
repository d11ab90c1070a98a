"""Methods to compare MoQT with: MMDetection's own, made safe, and the two that it lacks."""

from .stock import stock_model

__all__ = ['stock_model']
