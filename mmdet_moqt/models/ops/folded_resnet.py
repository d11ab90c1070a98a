"""Run a timm ResNet with its frozen batch norm folded into the convolutions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from . import winograd
from .cpu_conv import cpu_conv, scaled
from .cuda_conv import cuda_conv_relu
from .fused_conv import (
    Geometry,
    add_and_relu,
    can_fuse,
    can_fuse_on_gpu,
    compute_dtype,
    fused_conv,
    is_traced,
    pack_weight,
)
from .max_pool import lean_max_pool

ReadyWeight = Tensor | list[Tensor]  # Winograd's way has six.


def affine(norm: Any) -> tuple[Tensor, Tensor]:
    """The (C,) scale and bias that a batch norm applies in eval mode."""
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale, norm.bias - norm.running_mean * scale


def fold(conv: nn.Conv2d, norm: Any) -> tuple[Tensor, Tensor]:
    """The weight and bias of one convolution that equals `norm(conv(x))` in eval mode."""
    scale, bias = affine(norm)
    return scaled(conv.weight, scale), bias


class FoldedResNet:
    """The four stages' maps of `model`, which keeps the weights under timm's own names.

    With gradients the fold is redone on each call, so that they reach the convolutions. Without,
    in eval mode, it is kept until the weights change.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self._ready: dict[tuple[nn.Conv2d, torch.dtype], tuple[tuple, ReadyWeight, Tensor]] = {}
        self._shapes: set[torch.Size] = set()  # The first two that were predicted on.

    def __reduce__(self) -> tuple:
        return type(self), (self.model,)  # Packed weights cannot be copied or pickled.

    @staticmethod
    def supports(model: Any) -> bool:
        """Whether `model` is a plain ResNet, made of nothing but the layers handled here."""
        from timm.models.resnet import BasicBlock, Bottleneck, ResNet

        plain = (BasicBlock, Bottleneck, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)
        return (
            type(model) is ResNet
            and type(model.conv1) is nn.Conv2d
            and type(model.act1) is nn.ReLU
            and type(model.maxpool) is nn.MaxPool2d
            and all(
                type(module) in (*plain, nn.Sequential)
                for stage in (model.layer1, model.layer2, model.layer3, model.layer4)
                for module in stage.modules()
            )
        )

    @property
    def keeps_weights(self) -> bool:
        return bool(self._ready)

    def __call__(self, images: Tensor) -> list[Tensor]:
        model = self.model
        if not self._is_live() and len(self._shapes) < 2:
            self._shapes.add(images.shape)
        # The ReLU gives the same after the pooling, where it has a quarter of the pixels.
        x = self._conv(images, model.conv1, model.bn1, relu=False)
        x = lean_max_pool(x, model.maxpool).relu_()
        maps = []
        for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
            for block in stage:
                if model.grad_checkpointing and torch.is_grad_enabled():
                    x = checkpoint(self._block, block, x, use_reentrant=False)
                else:
                    x = self._block(block, x)
            maps.append(x)
        return maps

    def _is_live(self) -> bool:
        return self.model.training or torch.is_grad_enabled() or is_traced()

    def _block(self, block: Any, x: Tensor) -> Tensor:
        shortcut = x
        if block.downsample is not None:
            shortcut = self._conv(x, block.downsample[0], block.downsample[1], relu=False)
        x = self._conv(x, block.conv1, block.bn1)
        if hasattr(block, 'conv3'):
            x = self._conv(x, block.conv2, block.bn2)
            return self._conv(x, block.conv3, block.bn3, shortcut)
        return self._conv(x, block.conv2, block.bn2, shortcut)

    def _conv(
        self,
        x: Tensor,
        conv: nn.Conv2d,
        norm: Any,
        residual: Tensor | None = None,
        relu: bool = True,
    ) -> Tensor:
        geometry, live, fused = Geometry.of(conv), self._is_live(), can_fuse(x)
        if live and fused:
            return cpu_conv(x, conv, *affine(norm), residual, relu)
        x = x if live else x.to(compute_dtype(x))
        weight, bias = fold(conv, norm) if live else self._ready_weights(x, conv, norm, fused)
        if isinstance(weight, list):
            x = winograd.convolve(x, weight, bias)
        elif fused:
            return fused_conv(x, weight, bias, geometry, residual, relu)
        elif relu and conv.groups == 1 and can_fuse_on_gpu(x):
            return cuda_conv_relu(x, weight, bias, geometry, residual)
        else:
            x = F.conv2d(x, weight, bias, **geometry._asdict())
        return add_and_relu(x, residual, relu)

    def _ready_weights(
        self, x: Tensor, conv: nn.Conv2d, norm: Any, fused: bool
    ) -> tuple[ReadyWeight, Tensor]:
        """The folded weight and bias in the type and layout that the convolution runs in."""
        dtype, geometry = x.dtype, Geometry.of(conv)
        by_rows = fused and winograd.suits(x, conv.weight, geometry)
        packs = fused and (len(self._shapes) == 1 or conv.kernel_size != (1, 1))
        sources = (conv.weight, *norm.parameters(), *norm.buffers())
        state = (by_rows, packs, *((s.data_ptr(), s._version) for s in sources))
        key = (conv, dtype)  # A CUDA graph may still read those of another type.
        if key not in self._ready or self._ready[key][0] != state:
            weight, bias = (tensor.to(dtype) for tensor in fold(conv, norm))
            ready: ReadyWeight = weight
            if by_rows:
                ready = winograd.row_kernels(weight, x.shape)
            elif packs:
                ready = pack_weight(weight, geometry, x.shape)
            self._ready[key] = (state, ready, bias)
        return self._ready[key][1:]
