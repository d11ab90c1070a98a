"""FEFE, the Frequency Enhancement Feature Extractor."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...registry import BACKBONES
from ..ops.enhancement import amplify, distance
from ..ops.tokens import average
from .pyramid_adapter import halving_conv
from .spectrum import frequency_views

Size = tuple[int, int]
_NEUTRAL_MAP = 0.5
_FP16_LIMIT = 6e4


def feature_channels(backbone: nn.Module) -> list[int]:
    """The channel count of each map that a backbone returns."""
    declared = getattr(backbone, 'out_channels', None)
    if isinstance(declared, list):
        return declared
    was_training = backbone.training
    backbone.train(False)
    with torch.no_grad():
        channels = [feature.shape[1] for feature in backbone(torch.zeros(1, 3, 64, 64))]
    backbone.train(was_training)
    return channels


def unpadded_sizes(images: Tensor) -> list[Size]:
    """Each image's size without the zeros that a data preprocessor adds below and to the right."""
    filled = images.ne(0).any(1)
    extents = [
        lines.shape[1] - lines.flip(1).byte().argmax(1) for lines in (filled.any(2), filled.any(1))
    ]
    return [(height, width) for height, width in torch.stack(extents, 1).tolist()]


def _zeroed(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


class ColourEncoder(nn.Sequential):
    """The light CNN from a (B, 3, H, W) log amplitude to a (B, C, 1, 1) global vector."""

    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.Conv2d(3, channels // 4, 5, stride=4, padding=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 4, channels // 2, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(channels // 2, channels, 3, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.AdaptiveAvgPool2d(1),
        )


class ContourEncoder(nn.ModuleList):
    """A light CNN from a (B, 3, H, W) phase image to maps at strides 4, 8, 16 and 32."""

    def __init__(self, channels: int) -> None:
        widths = [3, channels // 2, *(channels * 2**scale for scale in range(4))]
        super().__init__(halving_conv(*pair) for pair in pairwise(widths))
        self.out_channels = widths[2:]

    def forward(self, phase: Tensor) -> list[Tensor]:
        maps = [phase.contiguous(memory_format=torch.channels_last)]
        for layer in self:
            maps.append(layer(maps[-1]))
        return maps[2:]


class ColourRemoval(nn.Module):
    """CRM: `M_color`, from how far each pixel's feature lies from the scene's colour."""

    def __init__(self, channels: int, colour_channels: int) -> None:
        super().__init__()
        self.colour = nn.Conv2d(colour_channels, channels, 1)
        self.spatial = _zeroed(nn.Conv2d(1, 1, 3, padding=1))

    def forward(self, feature: Tensor, colour: Tensor) -> Tensor:
        """(B, C, H, W) features and a (B, C', 1, 1) colour to a (B, 1, H, W) map."""
        length = distance(feature.movedim(1, -1), self.colour(colour).movedim(1, -1))
        mean_square = (length[:, None].float().square() / feature.shape[1]).clamp(max=_FP16_LIMIT)
        return self.spatial(mean_square).sigmoid()


class ContourEnhancement(nn.Module):
    """CEM: `M_contour`, spatial and channel attention from the phase image's features."""

    def __init__(self, channels: int, contour_channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(channels // reduction, 8)
        self.spatial = _zeroed(nn.Conv2d(1, 1, 3, padding=1))
        self.channel = nn.Sequential(
            nn.Linear(contour_channels, hidden), nn.ReLU(), _zeroed(nn.Linear(hidden, channels))
        )

    def forward(self, contour: Tensor) -> tuple[Tensor, Tensor]:
        """The (B, 1, H, W) and (B, C, 1, 1) factors of the map, for (B, C, H, W) features."""
        contour = contour.movedim(1, -1)
        where = self.spatial(average(contour, -1)[:, None]).sigmoid()
        what = self.channel(average(contour.flatten(1, 2), 1)).sigmoid()
        return 2 * where, what[..., None, None]


@BACKBONES.register_module()
class FEFE(BaseModule):
    """Wrap a backbone, and scale each of its maps by `M_color + M_contour`.

    Both maps start at 0.5, so pretrained features start whole.

    Args:
        backbone: Config of any backbone that returns a sequence of (B, C, H, W) maps.
        crm: Whether to use the Colour Removal Module.
        cem: Whether to use the Contour Enhancement Module.
        colour_channels: Width of the global colour vector.
        contour_scale: Size of the phase image that the backbone sees, relative to the image.
        contour_grad: Whether gradients flow through the backbone's pass over the phase image.
        contour_channels: If given, a light CNN of this width at stride 4 sees the phase image in
            place of the backbone, and the two settings above do not apply.
    """

    def __init__(
        self,
        backbone: dict,
        crm: bool = True,
        cem: bool = True,
        colour_channels: int = 64,
        contour_scale: float = 1.0,
        contour_grad: bool = True,
        init_cfg: dict | None = None,
        contour_channels: int | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.backbone = BACKBONES.build(backbone)
        self.out_channels = feature_channels(self.backbone)
        self.contour_scale, self.contour_grad = contour_scale, contour_grad
        self.colour_encoder = ColourEncoder(colour_channels) if crm else None
        self.crm = nn.ModuleList(
            ColourRemoval(c, colour_channels) for c in self.out_channels if crm
        )
        self.contour_encoder = (
            ContourEncoder(contour_channels) if cem and contour_channels else None
        )
        contour_widths = (self.contour_encoder or self).out_channels
        self.cem = nn.ModuleList(
            ContourEnhancement(*widths)
            for widths in zip(self.out_channels, contour_widths, strict=True)
            if cem
        )
        self.train()

    def train(self, mode: bool = True) -> 'FEFE':
        super().train(mode)
        # The pass over the phase image would spoil the running statistics.
        for module in self.backbone.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def forward(
        self, images: Tensor, sizes: Sequence[Size] | None = None, views: Sequence[Tensor] = ()
    ) -> tuple[Tensor, ...]:
        """Enhanced maps for (B, 3, H, W) images, from their unpadded `sizes` or ready `views`."""
        if not (self.crm or self.cem):
            return tuple(self.backbone(images))
        phase, *colour = views or self.views(images, sizes)
        features, contours = self._features_and_contours(images, phase)
        enhanced = []
        for scale, feature in enumerate(features):
            if self.crm:
                colour_map = self.crm[scale](feature, *colour)
            else:
                colour_map = torch.full_like(feature[:, :1], _NEUTRAL_MAP)
            if not self.cem:
                enhanced.append(feature * (colour_map + _NEUTRAL_MAP))
                continue
            where, what = self.cem[scale](contours[scale])
            if where.shape[-2:] != feature.shape[-2:]:
                where = F.interpolate(where, feature.shape[-2:], mode='bilinear')
            factors = (maps.movedim(1, -1) for maps in (feature, colour_map, where, what))
            enhanced.append(amplify(*factors).movedim(-1, 1))
        return tuple(enhanced)

    def views(self, images: Tensor, sizes: Sequence[Size] | None = None) -> list[Tensor]:
        """All that depends on the unpadded `sizes`, which are found if not given.

        Returns:
            Phase images padded as `images` are, and with CRM the (B, C, 1, 1) colour vectors.
        """
        if not (self.crm or self.cem):
            return []
        sizes = sizes or unpadded_sizes(images)
        batches = [images] if all(size == sizes[0] for size in sizes) else images.split(1)
        colours, phases = [], []
        for batch, (height, width) in zip(batches, sizes, strict=False):
            log_amplitude, phase = frequency_views(batch[..., :height, :width])
            phases.append(F.pad(phase, (0, images.shape[3] - width, 0, images.shape[2] - height)))
            if self.colour_encoder is not None:
                colours.append(self.colour_encoder(log_amplitude))
        return [torch.cat(parts) for parts in (phases, colours) if parts]

    def _features_and_contours(
        self, images: Tensor, phase: Tensor
    ) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
        if not self.cem:
            return self.backbone(images), ()
        if self.contour_encoder:
            return self.backbone(images), self.contour_encoder(phase)
        if self.contour_scale != 1:
            phase = F.interpolate(phase, scale_factor=self.contour_scale, mode='bilinear')
        elif self.contour_grad and (self.training or images.is_cuda):
            # One batch shares the work on the weights; predicting on a CPU, two stay in cache.
            both = self.backbone(torch.cat([images, phase]))
            # Split with channels last, so that the gradient is put together in that layout too.
            halves = [[half.movedim(-1, 1) for half in x.movedim(1, -1).chunk(2)] for x in both]
            return [half[0] for half in halves], [half[1] for half in halves]
        with torch.set_grad_enabled(self.contour_grad and torch.is_grad_enabled()):
            contours = self.backbone(phase)
        return self.backbone(images), contours
