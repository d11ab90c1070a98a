"""CFF, coarse-to-fine fusion, and REA, the reverse edge attention that supervises it."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor, nn


def _block(in_channels: int, out_channels: int, kernel: int = 3) -> ConvModule:
    norm = dict(type='GN', num_groups=32)
    return ConvModule(
        in_channels, out_channels, kernel, padding=kernel // 2, norm_cfg=norm, act_cfg=None
    )


def edge_target(masks: Tensor) -> Tensor:
    """(1, H / 4, W / 4): the sum of (G, H, W) masks at stride 4, less its 5×5 erosion."""
    union = masks[:, ::4, ::4].sum(0, keepdim=True).float()
    return union + F.max_pool2d(-union, 5, stride=1, padding=2)


class ReverseEdgeAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = nn.Conv2d(2, 1, 7, padding=3, bias=False)
        self.edge = nn.Conv2d(channels, 1, 3, padding=1, bias=False)

    def forward(self, fused: Tensor, lateral: Tensor) -> Tensor:
        """Two (B, C, H, W) maps to (B, 1, H, W) edge logits."""
        pooled = torch.cat([lateral.mean(1, keepdim=True), lateral.amax(1, keepdim=True)], 1)
        return self.edge(fused * (1 - self.attention(pooled).sigmoid()))


class CoarseToFineFusion(BaseModule):
    def __init__(self, embed_dims: int, channels: int) -> None:
        super().__init__(dict(type='Normal', layer='Conv2d', std=0.01))
        self.laterals = nn.ModuleList(_block(embed_dims, channels) for _ in range(4))
        self.outputs = nn.ModuleList(_block(channels, channels) for _ in range(3))
        self.edges = nn.ModuleList(ReverseEdgeAttention(channels) for _ in range(3))
        self.projection = nn.Sequential(nn.ReLU(), _block(channels, embed_dims, 1), nn.ReLU())

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """`[C2, T3, T4, T5]` to the stride-4 mask feature and, in training, three edge maps."""
        fused, *laterals = (
            block(level) for block, level in zip(self.laterals, reversed(maps), strict=True)
        )
        edges = []
        for lateral, output, edge in zip(laterals, self.outputs, self.edges, strict=True):
            fused = (F.interpolate(fused, lateral.shape[-2:], mode='bilinear') + lateral).relu_()
            if self.training:
                edges.append(edge(fused, lateral))
            fused = output(fused)
        return self.projection(fused), edges
