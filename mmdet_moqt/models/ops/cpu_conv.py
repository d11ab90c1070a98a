"""A convolution for training on a CPU, by the fastest way to each of its three products."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from . import winograd
from .fused_conv import Geometry, add_and_relu, can_fuse, compute_dtype, fused_conv, plain_gradients

_POINTWISE = Geometry(padding=(0, 0), stride=(1, 1), dilation=(1, 1), groups=1)
# From this width, a matrix product finds a 1×1 weight's bf16 gradient sooner than a convolution.
_LEAST_PRODUCT_CHANNELS = 256


def cpu_conv(
    x: Tensor,
    conv: nn.Conv2d,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """`relu(scale * conv(x) + bias + residual)` for (O,) factors, where `can_fuse(x)`."""
    x = x.to(compute_dtype(x), memory_format=torch.channels_last)
    return _Convolution.apply(x, conv.weight, scale, bias, residual, Geometry.of(conv), relu)


class CpuConv2d(nn.Conv2d):
    """`nn.Conv2d` that takes the faster way where it can."""

    def forward(self, x: Tensor) -> Tensor:
        if self.padding_mode == 'zeros' and can_fuse(x):
            return cpu_conv(x, self, bias=self.bias)
        return super().forward(x)


def scaled(weight: Tensor, scale: Tensor | None) -> Tensor:
    return weight if scale is None else weight * scale[:, None, None, None]


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Tensor,
        scale: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        geometry: Geometry,
        relu: bool,
    ) -> Tensor:
        kernel = scaled(weight, scale).to(x.dtype)
        bias = None if bias is None else bias.to(x.dtype)
        ctx.geometry = geometry
        ctx.by_rows = winograd.suits(x, kernel, geometry)
        if ctx.by_rows:
            y = winograd.convolve(x, winograd.row_kernels(kernel, x.shape), bias)
        else:
            y = fused_conv(x, kernel, bias, geometry)
        y = add_and_relu(y, residual, relu)  # oneDNN's own is no faster into new memory.
        # A float32 kernel is quick to make again, and large to keep.
        kept = None if kernel.dtype == weight.dtype else kernel
        ctx.save_for_backward(x, weight, scale, kept, y if relu else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scale, kernel, y = ctx.saved_tensors
        wants_x, wants_weight, wants_scale, wants_bias, wants_residual = ctx.needs_input_grad[:5]
        if y is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        kernel = scaled(weight, scale) if kernel is None else kernel
        of_x = _input_gradient(ctx, gradient, x, kernel) if wants_x else None
        of_weight = of_scale = None
        if wants_weight or wants_scale:
            of_weight = torch.empty_like(weight).copy_(_kernel_gradient(ctx, gradient, x, kernel))
            of_scale = (of_weight * weight).sum((1, 2, 3)) if wants_scale else None
            if scale is not None:
                of_weight *= scale[:, None, None, None]
        of_bias = gradient.sum((0, 2, 3)) if wants_bias else None
        return of_x, of_weight, of_scale, of_bias, gradient if wants_residual else None, None, None


def _input_gradient(ctx: Any, gradient: Tensor, x: Tensor, kernel: Tensor) -> Tensor:
    if ctx.by_rows:
        reverse = kernel.flip(2, 3).transpose(0, 1)
        return winograd.convolve(gradient, winograd.row_kernels(reverse, gradient.shape), None)
    return plain_gradients(gradient, x, kernel, ctx.geometry, of_weight=False)[0]


def _kernel_gradient(ctx: Any, gradient: Tensor, x: Tensor, kernel: Tensor) -> Tensor:
    if ctx.by_rows:
        return winograd.weight_gradient(x, gradient)
    if (
        x.dtype == torch.bfloat16
        and (kernel.shape[2:], ctx.geometry) == ((1, 1), _POINTWISE)
        and min(kernel.shape[:2]) >= _LEAST_PRODUCT_CHANNELS
    ):
        outputs, inputs = (maps.movedim(1, -1).flatten(0, 2) for maps in (gradient, x))
        return (outputs.T @ inputs)[..., None, None]
    return plain_gradients(gradient, x, kernel, ctx.geometry, of_input=False)[1]
