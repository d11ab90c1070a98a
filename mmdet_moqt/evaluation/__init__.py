"""Metrics."""

from ..data.rle import encode_masks
from .metric import InstanceMetric
from .summary import VAL_AP_KEY, best_threshold, summarize

__all__ = ['VAL_AP_KEY', 'InstanceMetric', 'best_threshold', 'encode_masks', 'summarize']
