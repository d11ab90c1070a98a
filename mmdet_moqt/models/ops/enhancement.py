"""FEFE's two steps over whole feature maps, keeping no other map for the backward pass."""

from typing import Any

import torch
from torch import Tensor

from .fused_conv import is_traced


def distance(tokens: Tensor, centre: Tensor) -> Tensor:
    """The (B, H, W) Euclidean distances of (B, H, W, C) pixels from a (B, 1, 1, C) point."""
    return (_distance if is_traced() else _Distance.apply)(tokens, centre.to(tokens.dtype))


def amplify(tokens: Tensor, base: Tensor, where: Tensor, what: Tensor) -> Tensor:
    """`tokens * (base + where * what)`, for (B, H, W, C), two (B, H, W, 1) and (B, 1, 1, C)."""
    factors = [factor.to(tokens.dtype) for factor in (base, where, what)]
    return (_amplify if is_traced() else _Amplify.apply)(tokens, *factors)


def _distance(tokens: Tensor, centre: Tensor) -> Tensor:
    return torch.linalg.vector_norm(tokens - centre, dim=-1)


def _amplify(tokens: Tensor, base: Tensor, where: Tensor, what: Tensor) -> Tensor:
    return (where * what).add_(base).mul_(tokens)


class _Distance(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, centre: Tensor) -> Tensor:
        length = _distance(tokens, centre)
        ctx.save_for_backward(tokens, centre, length)
        return length

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        tokens, centre, length = ctx.saved_tensors
        direction = (tokens - centre).div_(length.where(length > 0, 1)[..., None])
        of_tokens = direction.mul_(gradient[..., None])
        return of_tokens, -of_tokens.sum((1, 2), keepdim=True)


class _Amplify(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, base: Tensor, where: Tensor, what: Tensor) -> Tensor:
        ctx.save_for_backward(tokens, base, where, what)
        return _amplify(tokens, base, where, what)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        tokens, base, where, what = ctx.saved_tensors
        of_gain = (gradient * tokens).flatten(1, 2)
        of_base = of_gain.sum(2).view_as(base)
        of_where = (of_gain @ what.flatten(1, 2).mT).view_as(where)
        of_what = (where.flatten(1, 2).mT @ of_gain).view_as(what)
        return _amplify(gradient, base, where, what), of_base, of_where, of_what
