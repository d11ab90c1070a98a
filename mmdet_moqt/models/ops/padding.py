"""Padding that also holds in a traced graph, where sizes are tensors."""

import torch.nn.functional as F
from torch import Tensor


def pad_to_multiple(images: Tensor, divisor: int, value: float = 0.0) -> Tensor:
    """(B, C, H, W) images, padded below and to the right until `divisor` divides their sides."""
    below, right = ((divisor - side % divisor) % divisor for side in images.shape[2:])
    return F.pad(images, (0, right, 0, below), value=value)
