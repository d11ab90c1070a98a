"""Group norm along all channels at once, where torch's takes one group at a time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .fused_conv import can_fuse, can_fuse_on_gpu


class ChannelsLastGroupNorm(nn.GroupNorm):
    """An affine `nn.GroupNorm` for (B, C, H, W) maps with channels last in memory."""

    def forward(self, x: Tensor) -> Tensor:
        if not (len(x) and self.weight.dtype == torch.float32 and _is_faster(x)):
            return super().forward(x)
        x = x.contiguous(memory_format=torch.channels_last)
        return _GroupNorm.apply(x, self.weight, self.bias, self.num_groups, self.eps)


def _is_faster(x: Tensor) -> bool:
    if x.is_cuda:  # In fp16, the backward pass's factors could overflow.
        return x.dtype in (torch.float32, torch.bfloat16) and can_fuse_on_gpu(x)
    return x.requires_grad and can_fuse(x)


def _normalise(
    x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The result in the type of `x`, and the (B, groups) means and inverse deviations."""
    if not x.is_cuda:
        sizes = (len(x), len(weight), x[0, 0].numel())
        return torch.native_group_norm(x, weight, bias, *sizes, groups, eps)
    sums = x.sum((2, 3), dtype=torch.float32)
    squares = torch.linalg.vector_norm(x, dim=(2, 3), dtype=torch.float32).square()
    totals = torch.stack([sums, squares]).unflatten(2, (groups, -1))
    mean, mean_square = totals.mean(3, keepdim=True) / x[0, 0].numel()
    inverse_std = ((mean_square - mean.square()).relu() + eps).rsqrt()
    scale = inverse_std * weight.view(groups, -1)
    shift = bias.view(groups, -1) - mean * scale
    shift, scale = (factor.view(len(x), -1, 1, 1) for factor in (shift, scale))
    y = torch.addcmul(shift, x, scale, out=torch.empty_like(x))
    return y, mean[..., 0], inverse_std[..., 0]


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> Tensor:
        y, mean, inverse_std = _normalise(x, weight, bias, groups, eps)
        ctx.save_for_backward(x, weight, mean, inverse_std)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, *statistics = ctx.saved_tensors
        width = len(weight) // statistics[0].shape[1]
        mean, inverse_std = (part.float().repeat_interleave(width, 1) for part in statistics)
        # Batch norm's kernel sums over one image's pixels in one pass, along all channels at once.
        wanted = (False, True, True)
        sums = [
            torch.ops.aten.native_batch_norm_backward(
                *maps, weight, None, None, centre, scale, True, 0.0, wanted
            )[1:]
            for *maps, centre, scale in zip(
                gradient.split(1), x.split(1), mean, inverse_std, strict=True
            )
        ]
        of_weight, of_bias = (torch.stack(part) for part in zip(*sums, strict=True))  # (B, C)

        def group_mean(of_affine: Tensor) -> Tensor:
            means = (of_affine * weight).unflatten(1, (-1, width)).mean(2) / x[0, 0].numel()
            return means.repeat_interleave(width, 1)

        def per_channel(factor: Tensor) -> Tensor:
            return (factor * inverse_std).to(x.dtype)[..., None, None]

        slope = -group_mean(of_weight) * inverse_std
        of_x = (x * per_channel(slope)).sub_(per_channel(group_mean(of_bias) + slope * mean))
        of_x.addcmul_(gradient, per_channel(weight))
        return of_x, of_weight.sum(0), of_bias.sum(0), None, None
