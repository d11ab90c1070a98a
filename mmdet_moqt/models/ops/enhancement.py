"""FEFE's two steps over whole feature maps, keeping no other map for the backward pass."""

from typing import Any

import torch
from torch import Tensor


def distance(tokens: Tensor, centre: Tensor) -> Tensor:
    """The (B, H, W) Euclidean distances of (B, H, W, C) pixels from a (B, 1, 1, C) point."""
    return _Distance.apply(tokens, centre.to(tokens.dtype))


def amplify(tokens: Tensor, base: Tensor, where: Tensor, what: Tensor) -> Tensor:
    """`tokens * (base + where * what)`, for (B, H, W, C), two (B, H, W, 1) and (B, 1, 1, C)."""
    return _Amplify.apply(tokens, *(factor.to(tokens.dtype) for factor in (base, where, what)))


class _Distance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, centre: Tensor) -> Tensor:
        length = torch.linalg.vector_norm(tokens - centre, dim=-1)
        ctx.save_for_backward(tokens, centre, length)
        return length

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        tokens, centre, length = ctx.saved_tensors
        slope = torch.where(length > 0, gradient / length, 0)
        of_tokens = (tokens - centre).mul_(slope[..., None])
        return of_tokens, -of_tokens.sum((1, 2), keepdim=True)


class _Amplify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, base: Tensor, where: Tensor, what: Tensor) -> Tensor:
        ctx.save_for_backward(tokens, base, where, what)
        return (where * what).add_(base).mul_(tokens)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        tokens, base, where, what = ctx.saved_tensors
        of_gain = (gradient * tokens).flatten(1, 2)
        of_base = of_gain.sum(2).view_as(base)
        of_where = (of_gain @ what.flatten(1, 2).mT).view_as(where)
        of_what = (where.flatten(1, 2).mT @ of_gain).view_as(what)
        return (where * what).add_(base).mul_(gradient), of_base, of_where, of_what
