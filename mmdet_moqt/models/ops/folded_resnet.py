"""Run a timm ResNet with its frozen batch norm folded into the convolutions."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


class FoldedResNet:
    def __init__(self, model: Any) -> None:
        self.model = model

    @staticmethod
    def supports(model: Any) -> bool:
        """Whether `model` is a plain ResNet, made of nothing but the layers handled here."""
        from timm.models.resnet import BasicBlock, Bottleneck, ResNet

        plain = (BasicBlock, Bottleneck, nn.Conv2d, nn.BatchNorm2d, nn.ReLU, nn.Identity)
        return (
            type(model) is ResNet
            and type(model.conv1) is nn.Conv2d
            and type(model.act1) is nn.ReLU
            and all(
                type(module) in (*plain, nn.Sequential)
                for stage in (model.layer1, model.layer2, model.layer3, model.layer4)
                for module in stage.modules()
            )
        )

    def forget(self) -> None:
        pass

    def _conv(self, x, conv, norm, relu=True, residual=None):
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = (
            conv.weight * scale[:, None, None, None],
            norm.bias - norm.running_mean * scale,
        )
        x = F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
        if residual is not None:
            x += residual
        return x.relu_() if relu else x

    def _block(self, block: Any, x: Tensor) -> Tensor:
        shortcut = x if block.downsample is None else self._conv(x, *block.downsample, relu=False)
        x = self._conv(x, block.conv1, block.bn1)
        if hasattr(block, 'conv3'):
            x = self._conv(x, block.conv2, block.bn2)
            return self._conv(x, block.conv3, block.bn3, residual=shortcut)
        return self._conv(x, block.conv2, block.bn2, residual=shortcut)

    def __call__(self, images: Tensor) -> list[Tensor]:
        model = self.model
        x = model.maxpool(self._conv(images, model.conv1, model.bn1))
        maps = []
        for stage in (model.layer1, model.layer2, model.layer3, model.layer4):
            for block in stage:
                if model.grad_checkpointing and torch.is_grad_enabled():
                    x = checkpoint(self._block, block, x, use_reentrant=False)
                else:
                    x = self._block(block, x)
            maps.append(x)
        return maps
