"""Mask AP on resampled test sets, and the paired interval of a difference."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from ..evaluation.matches import RECALLS, Matches

DRAWS = 1000
_DRAWS_AT_ONCE = 100


def image_weights(images: int, draws: int = DRAWS) -> np.ndarray:
    """(draws, images) counts of each image. They are the same for every model: that pairs them."""
    generator = np.random.RandomState(0)  # NumPy keeps this stream fixed across its releases.
    picks = (generator.randint(images, size=images, dtype=np.int64) for _ in range(draws))
    return np.stack([np.bincount(drawn, minlength=images) for drawn in picks]).astype(np.float32)


def resampled_ap(matches: Matches, weights: np.ndarray) -> np.ndarray:
    """`Matches.average_precision` for each row of `weights`, from 0 to 100.

    Precision only peaks at a true positive, so the many detections that match nothing are summed
    between those, in one sparse product.
    """
    totals, classes = np.zeros(len(weights)), np.zeros(len(weights))
    hits, counted = matches.hits, ~matches.true_crowd
    for label in np.unique(matches.true_labels[counted]):
        own = matches.labels == label
        images, matched = matches.images[own], (matches.instances[:, own] >= 0).any(axis=0)
        gaps: np.ndarray = np.cumsum(matched) - matched  # The matched detections before each.
        strays = sparse.csr_matrix(
            (np.ones((~matched).sum(), np.float32), (gaps[~matched], images[~matched])),
            shape=(matched.sum() + 1, weights.shape[1]),
        )[:-1]
        found, wrong = hits[:, own][:, matched], matches.misses[:, own][:, matched]
        true_images = matches.true_images[counted & (matches.true_labels == label)]
        for start in range(0, len(weights), _DRAWS_AT_ONCE):
            part = slice(start, start + _DRAWS_AT_ONCE)
            instances = weights[part][:, true_images].sum(axis=1, dtype=np.float64)
            counts = np.ascontiguousarray(weights[part][:, images[matched]])
            between = np.ascontiguousarray((strays @ weights[part].T).T)
            for hit, miss in zip(found, wrong, strict=True):
                false = (between + counts * miss).cumsum(axis=1)[:, hit]
                totals[part] += _area(counts[:, hit].cumsum(axis=1), false, instances)
            classes[part] += instances > 0
    return 100 * totals / len(hits) / np.where(classes, classes, np.nan)


def paired_interval(
    draws: Sequence[Sequence[float]], reference: Sequence[Sequence[float]]
) -> tuple[float, float]:
    """The 95% percentile interval of a difference in AP. Each side is (seeds, draws)."""
    low, high = np.percentile(np.mean(draws, axis=0) - np.mean(reference, axis=0), [2.5, 97.5])
    return float(low), float(high)


def _area(true: np.ndarray, false: np.ndarray, instances: np.ndarray) -> np.ndarray:
    """COCO's 101-point AP from (draws, hits) running counts; 0 for a draw without instances."""
    precision = np.pad(true / np.maximum(true + false, 1), ((0, 0), (0, 1)))
    precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    recall = true / np.maximum(instances, 1)[:, None]
    places = np.stack([np.searchsorted(row, RECALLS) for row in recall])
    return np.take_along_axis(precision, places, axis=1).mean(axis=1)
