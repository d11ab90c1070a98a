"""Max pooling that lets go of its input, a ResNet's largest map, before the backward pass."""

from typing import Any

import torch
from torch import Tensor, nn

from .fused_conv import is_traced


def lean_max_pool(x: Tensor, pool: nn.MaxPool2d) -> Tensor:
    """`pool(x)` for (B, C, H, W) maps with channels last in memory."""
    if is_traced() or not x.requires_grad:
        return pool(x)
    settings = (pool.kernel_size, pool.stride, pool.padding, pool.dilation, pool.ceil_mode)
    return _MaxPool.apply(x, settings)


class _MaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, settings: tuple) -> Tensor:
        pooled, places = torch.ops.aten.max_pool2d_with_indices(x, *settings)
        ctx.shape, ctx.settings = x.shape, settings
        ctx.save_for_backward(places.int())
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        # The op reads only the shape and the layout of its input.
        blank = gradient.new_empty(*ctx.shape[:1], *ctx.shape[2:], ctx.shape[1]).movedim(-1, 1)
        places = ctx.saved_tensors[0].long()
        backward = torch.ops.aten.max_pool2d_with_indices_backward
        return backward(gradient, blank, *ctx.settings, places), None
