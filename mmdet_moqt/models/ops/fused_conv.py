"""A convolution, a residual sum and a ReLU as one pass over memory, where oneDNN offers it."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Geometry(NamedTuple):
    """A convolution's settings, in the order that oneDNN's ops take them."""

    padding: Any
    stride: Any
    dilation: Any
    groups: int

    @classmethod
    def of(cls, conv: nn.Conv2d) -> 'Geometry':
        return cls(conv.padding, conv.stride, conv.dilation, conv.groups)


def compute_dtype(x: Tensor) -> torch.dtype:
    """The type that a convolution over `x` runs in, under the current autocast."""
    return F.linear(x.new_empty(0, 1), x.new_empty(0, 1)).dtype


def is_traced() -> bool:
    """Whether a compiler, an exporter or a FLOP counter is watching, and needs ordinary ops."""
    return (
        torch._dynamo.is_compiling()
        or torch.jit.is_tracing()
        or torch._C._len_torch_dispatch_stack() > 0
    )


def can_fuse(x: Tensor) -> bool:
    if x.device.type != 'cpu' or is_traced():
        return False
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkldnn.enabled):
        return False
    dtype = compute_dtype(x)
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def can_fuse_on_gpu(x: Tensor) -> bool:
    return x.is_cuda and torch.backends.cudnn.enabled and not torch.version.hip and not is_traced()


def pack_weight(weight: Tensor, geometry: Geometry, input_shape: torch.Size) -> Tensor:
    """`weight` in oneDNN's own layout, which it would otherwise convert to on every call.

    A 1×1 weight's layout depends on the input's shape, and a wrong one is far slower than none.
    """
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(input_shape))


def fused_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Geometry,
    residual: Tensor | None = None,
    relu: bool = False,
) -> Tensor:
    """`relu(conv(x) + residual)` without gradients, written over `residual`."""
    if residual is None:
        return torch.ops.mkldnn._convolution_pointwise(
            x, weight, bias, *geometry, 'relu' if relu else 'none', [], ''
        )
    return torch.ops.mkldnn._convolution_pointwise_.binary(
        residual, x, weight, bias, *geometry, 'add', 1.0, 'relu' if relu else None, [], ''
    )


def add_and_relu(y: Tensor, residual: Tensor | None, relu: bool) -> Tensor:
    """The same ending for any other convolution's output, in place."""
    if residual is not None:
        y += residual
    return y.relu_() if relu else y


def plain_gradients(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    geometry: Geometry,
    of_input: bool = True,
    of_weight: bool = True,
) -> tuple[Tensor, Tensor]:
    """A convolution's input and weight gradients as autograd finds them, or None if not wanted."""
    padding, stride, dilation, groups = geometry
    settings = (None, stride, padding, dilation, False, (0, 0), groups)
    wanted = (of_input, of_weight, False)
    return torch.ops.aten.convolution_backward(gradient, x, weight, *settings, wanted)[:2]
