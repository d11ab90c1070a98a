"""Metrics, and the pieces that they are made of."""

from ..data.rle import encode_masks
from .coco_eval import average_precisions
from .matches import Matches, match
from .metric import InstanceMetric
from .predictions import Detection, to_detections
from .results_file import ground_truth, read_predictions, score_predictions
from .summary import VAL_AP_KEY, best_threshold, summarize

__all__ = [
    'VAL_AP_KEY',
    'Detection',
    'InstanceMetric',
    'Matches',
    'average_precisions',
    'best_threshold',
    'encode_masks',
    'ground_truth',
    'match',
    'read_predictions',
    'score_predictions',
    'summarize',
    'to_detections',
]
