"""The measures of camouflaged object detection, from PySODMetrics, on merged instances."""

from collections.abc import Sequence
from types import ModuleType

import numpy as np

from ..data.records import Annotations
from ..data.rle import Rle, decode_crop
from ..errors import UserError
from .predictions import Predictions


def import_sod_metrics() -> ModuleType:
    try:
        import py_sod_metrics
    except ImportError as error:
        # Its own pins would downgrade numpy and put a second OpenCV over the first.
        raise UserError(
            f'cod_measures needs PySODMetrics ({error}). Run: '
            'pip install scikit-image scikit-learn && pip install --no-deps pysodmetrics'
        ) from None
    return py_sod_metrics


def cod_measures(
    truth: Annotations, predictions: Predictions, score_thr: float
) -> dict[str, float]:
    """Compare the union of each image's instances with that of its detections from `score_thr`."""
    sod = import_sod_metrics()
    s, e, f, mae = sod.Smeasure(), sod.Emeasure(), sod.WeightedFmeasure(), sod.MAE()
    for sample, detections in zip(truth.samples, predictions, strict=True):
        target = _union([instance.mask for instance in sample.instances], sample.shape)
        found = _union([d.mask for d in detections if d.score >= score_thr], sample.shape)
        for measure in (s, e, f, mae):
            measure.step(found, target)
    return {
        'S_measure': float(s.get_results()['sm']),
        'E_measure': float(e.get_results()['em']['curve'].mean()),
        'weighted_F': float(f.get_results()['wfm']),
        'MAE': float(mae.get_results()['mae']),
    }


def _union(masks: Sequence[Rle], shape: tuple[int, int]) -> np.ndarray:
    union = np.zeros(shape, np.uint8)
    for crop, top, left in map(decode_crop, masks):
        union[top : top + crop.shape[0], left : left + crop.shape[1]] |= crop
    return union * 255
