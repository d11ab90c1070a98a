"""Let MMDetection's `HungarianAssigner` get through costs that are not finite.

SciPy raises on them. Catching that is too late with several ranks: the rank that raised has left
out collective calls on which the others then wait for ever.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from mmdet.models.task_modules.assigners import hungarian_assigner


@contextmanager
def tolerant_matching(on_fault: Callable[[], None]) -> Iterator[None]:
    """Inside, such costs give an arbitrary matching and a call to `on_fault`."""
    solve = hungarian_assigner.linear_sum_assignment

    def solve_anyway(cost: Any) -> Any:
        try:
            return solve(cost)
        except ValueError:
            if np.isfinite(np.asarray(cost)).all():
                raise
            on_fault()
            return solve(np.zeros(cost.shape))

    hungarian_assigner.linear_sum_assignment = solve_anyway
    try:
        yield
    finally:
        hungarian_assigner.linear_sum_assignment = solve
