"""RTMDet's neck, for a backbone other than its own."""

from collections.abc import Sequence
from typing import Any

from mmcv.cnn import ConvModule
from mmdet.models.necks import CSPNeXtPAFPN
from torch import Tensor, nn

from ...registry import NECKS


@NECKS.register_module()
class ProjectedCSPNeXtPAFPN(CSPNeXtPAFPN):
    """1×1 convolutions take the three coarsest maps to the widths of RTMDet's own backbone.

    The stock neck is as wide as its inputs, so on ResNet-50 it would be four times its size.
    """

    def __init__(self, in_channels: Sequence[int], out_channels: int, **kwargs: Any) -> None:
        widths = [out_channels, 2 * out_channels, 4 * out_channels]
        super().__init__(widths, out_channels, **kwargs)
        layer = {key: kwargs[key] for key in ('norm_cfg', 'act_cfg') if key in kwargs}
        self.projections = nn.ModuleList(
            ConvModule(channels, width, 1, **layer)
            for channels, width in zip(in_channels[-3:], widths, strict=True)
        )

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        pairs = zip(self.projections, maps[-3:], strict=True)
        return super().forward([project(level) for project, level in pairs])
