"""MMDetection's instance segmenters. `Safe<Name>` is `<Name>` with its faults mended."""

from . import detectors, heads, neck, weights
from .config import stock_model

__all__ = ['detectors', 'heads', 'neck', 'stock_model', 'weights']
