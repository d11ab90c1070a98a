"""Mask AP on resampled test sets, and the paired interval of a difference."""

from collections.abc import Sequence

import numpy as np

DRAWS = 1000


def paired_interval(
    draws: Sequence[Sequence[float]], reference: Sequence[Sequence[float]]
) -> tuple[float, float]:
    """The 95% percentile interval of a difference in AP. Each side is (seeds, draws)."""
    low, high = np.percentile(np.mean(draws, axis=0) - np.mean(reference, axis=0), [2.5, 97.5])
    return float(low), float(high)
