"""Group norm with a faster backward pass on a CPU, where torch's runs along one group at a time."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from .fused_conv import can_fuse


class CpuGroupNorm(nn.GroupNorm):
    """An affine `nn.GroupNorm` for (B, C, H, W) maps with channels last in memory."""

    def forward(self, x: Tensor) -> Tensor:
        if not (x.requires_grad and len(x) and self.weight.dtype == torch.float32 and can_fuse(x)):
            return super().forward(x)
        x = x.contiguous(memory_format=torch.channels_last)
        return _GroupNorm.apply(x, self.weight, self.bias, self.num_groups, self.eps)


class _GroupNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, eps: float
    ) -> Tensor:
        sizes = (len(x), len(weight), x[0, 0].numel())
        y, mean, inverse_std = torch.native_group_norm(x, weight, bias, *sizes, groups, eps)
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
