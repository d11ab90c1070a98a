"""What every back end offers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from mmengine.structures import InstanceData

from ..errors import UserError
from ..reports.overlay import draw_instances

DEFAULT_SCORE_THR = 0.5


class Predictor(ABC):
    """A trained model, from BGR arrays to instances.

    Attributes:
        classes: The name of each label.
        score_thr: The best-F1 threshold of the validation set, or 0.5 if there was none.
    """

    def __init__(self, classes: Sequence[str], score_thr: float | None) -> None:
        self.classes = tuple(map(str, classes))
        self.score_thr = DEFAULT_SCORE_THR if score_thr is None else float(score_thr)

    def prepare(self, image: np.ndarray) -> Any:
        """The work on an (H, W, 3) uint8 BGR image that another thread can do ahead of `run`."""
        return image

    @abstractmethod
    def run(self, batch: Sequence[Any], score_thr: float = 0.0) -> list[InstanceData]:
        """For each prepared image, its instances on the CPU, from best to worst.

        They hold (K,) `scores` and `labels`, (K, 4) `bboxes` and (K, H, W) boolean `masks`.
        """

    def __call__(self, image: np.ndarray, score_thr: float = 0.0) -> InstanceData:
        return self.run([self.prepare(image)], score_thr)[0]

    def draw(self, image: np.ndarray, instances: InstanceData) -> np.ndarray:
        found = instances.numpy()
        return draw_instances(image, found.masks, found.labels, found.scores, self.classes)


def checked_threshold(score_thr: float) -> float:
    if not 0 <= score_thr <= 1:
        raise UserError(f'The score threshold must lie between 0 and 1, not {score_thr}.')
    return score_thr


def import_extra(module: str, extra: str) -> Any:
    """Import an optional library, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise UserError(
            f'This needs {error.name}, which is not installed. In your clone of mmdet_moqt, run: '
            f'pip install ".[{extra}]"'
        ) from error
