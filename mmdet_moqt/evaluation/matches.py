"""Which detection found which instance: the ground for PR curves, thresholds and bootstraps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.records import Annotations
from .coco_eval import IOU_THRESHOLDS, run_coco
from .predictions import Predictions

RECALLS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Matches:
    """COCO's matching of D detections, best score first, to G instances, at T IoU thresholds.

    `images` index the split's samples; instances are numbered through the samples in order.
    """

    thresholds: tuple[float, ...]
    scores: np.ndarray  # (D,)
    images: np.ndarray  # (D,)
    labels: np.ndarray  # (D,)
    ranks: np.ndarray  # (D,) Each detection's place in its image's predictions.
    instances: np.ndarray  # (T, D) The instance or crowd region found, or -1.
    true_images: np.ndarray  # (G,)
    true_labels: np.ndarray  # (G,)
    true_crowd: np.ndarray  # (G,)

    @property
    def hits(self) -> np.ndarray:
        """(T, D) true positives. A detection on a crowd region is neither these nor `misses`."""
        return (self.instances >= 0) & ~self.true_crowd[self.instances]

    @property
    def misses(self) -> np.ndarray:
        """(T, D) false positives."""
        return self.instances < 0

    def precision(self, weights: np.ndarray | None = None) -> np.ndarray:
        """(classes with instances, T, 101) interpolated precision at each of `RECALLS`.

        Args:
            weights: How often each image counts: a bootstrap's draw, or 0 and 1 for a subset.
        """
        counts = np.ones(len(self.scores)) if weights is None else weights[self.images]
        true_counts = ~self.true_crowd * (1 if weights is None else weights[self.true_images])
        hits, misses = self.hits * counts, self.misses * counts
        curves = []
        for label in np.unique(self.true_labels[true_counts > 0]):
            total = true_counts[self.true_labels == label].sum()
            own = self.labels == label
            found, wrong = hits[:, own].cumsum(axis=1), misses[:, own].cumsum(axis=1)
            precision = np.pad(found / np.maximum(found + wrong, 1e-12), ((0, 0), (0, 1)))
            precision = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            rows = zip(precision, found / total, strict=True)
            curves.append([row[np.searchsorted(recall, RECALLS)] for row, recall in rows])
        return np.reshape(curves, (-1, len(self.thresholds), len(RECALLS)))

    def average_precision(self, weights: np.ndarray | None = None) -> float:
        """Mask AP from 0 to 1 over all thresholds; NaN if the weighted images have no instance."""
        precision = self.precision(weights)
        return float(precision.mean()) if precision.size else float('nan')

    def best_f1(self) -> tuple[float, float | None]:
        """The best F1 at the first IoU threshold, and a score threshold that gives it."""
        found, wrong = self.hits[0].cumsum(), self.misses[0].cumsum()
        if not found.any():
            return 0.0, None
        f1 = 2 * found / (found + wrong + np.count_nonzero(~self.true_crowd))
        below = np.append(self.scores[1:], min(0, self.scores[-1]) - 1e-9)
        best = np.where(below < self.scores, f1, -1).argmax()  # No threshold parts equal scores.
        # Halfway to the next score, so that rounding cannot drop the last detection kept.
        return float(f1[best]), float(self.scores[best] + below[best]) / 2


def match(
    truth: Annotations, predictions: Predictions, thresholds: Sequence[float] = IOU_THRESHOLDS
) -> Matches:
    """Match as mask AP does, with the best 100 detections of each image and class."""
    run = run_coco(truth, predictions, thresholds=thresholds)
    cells = [cell for cell in run.evalImgs if cell and len(cell['dtIds'])]
    numbers = np.array([number - 1 for cell in cells for number in cell['dtIds']], int)
    found = [np.zeros((len(thresholds), 0)), *(cell['dtMatches'] for cell in cells)]
    rows = [(d.score, i, d.label, r) for i, ds in enumerate(predictions) for r, d in enumerate(ds)]
    table = np.reshape(rows, (-1, 4))[numbers]
    order = np.lexsort((numbers, -table[:, 0]))
    images, labels, ranks = table[order, 1:].T.astype(int)
    true = [(i, t.label, t.crowd) for i, s in enumerate(truth.samples) for t in s.instances]
    true_images, true_labels, true_crowd = np.array(true, int).reshape(-1, 3).T
    instances = np.concatenate(found, axis=1).astype(int)[:, order] - 1
    return Matches(
        tuple(thresholds),
        table[order, 0],
        images,
        labels,
        ranks,
        instances,
        true_images,
        true_labels,
        true_crowd.astype(bool),
    )
