"""3×3 convolutions with half the multiplications, for fp32 prediction on a CPU.

Winograd's F(4, 3) runs down the rows: six 1×3 convolutions of mixed input rows give four output
rows, which otherwise take twelve. Rounding errors grow a few times, which bf16 could not bear.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, add, nn, sub

from .fused_conv import Geometry, can_fuse, compute_dtype, fused_conv, is_traced, pack_weight

_ROW_GEOMETRY = Geometry(padding=(0, 1), stride=(1, 1), dilation=(1, 1), groups=1)
_KERNEL_MIX = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
# Below these, mixing the rows costs what it saves.
_MIN_CHANNELS, _MIN_ROWS = 128, 16
_TILES_AT_ONCE = 12  # So that the intermediate maps stay in cache.


def suits(conv: nn.Conv2d, x: Tensor) -> bool:
    return (
        not (torch.is_grad_enabled() or is_traced())
        and (conv.kernel_size, Geometry.of(conv)) == ((3, 3), ((1, 1), (1, 1), (1, 1), 1))
        and conv.padding_mode == 'zeros'
        and conv.in_channels >= _MIN_CHANNELS
        and x.shape[2] >= _MIN_ROWS
        and can_fuse(x)
        and compute_dtype(x) == torch.float32
    )


def row_kernels(weight: Tensor, input_shape: torch.Size) -> list[Tensor]:
    """Six packed (O, I, 1, 3) kernels from an (O, I, 3, 3) one."""
    mixed = torch.einsum('ak,oikl->aoli', weight.new_tensor(_KERNEL_MIX), weight)
    kernels = mixed[:, :, None].movedim(-1, 2)
    return [pack_weight(kernel, _ROW_GEOMETRY, input_shape) for kernel in kernels]


def winograd_conv(x: Tensor, kernels: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """The padded 3×3 convolution of (B, I, H, W) maps, with channels last in memory."""
    batch, _, height, width = x.shape
    padded = F.pad(x.movedim(1, -1), (0, 0, 0, 0, 1, 1 + -height % 4))
    tiles = padded.unfold(1, 6, 4).movedim(-1, 0)  # (6, B, H / 4, W, I)
    output = x.new_empty(batch, tiles.shape[2], 4, width, kernels[0].shape[0])
    # The second product enters all four output rows once, so it carries the bias.
    biases = (None, bias, None, None, None, None)
    for rows, out in zip(
        tiles.split(_TILES_AT_ONCE, 2), output.movedim(2, 0).split(_TILES_AT_ONCE, 2), strict=True
    ):
        products = [
            fused_conv(mixed.movedim(-1, 1), kernel, offset, _ROW_GEOMETRY).movedim(1, -1)
            for mixed, kernel, offset in zip(_mix_rows(rows), kernels, biases, strict=True)
        ]
        _unmix_rows(products, out)
    return output.flatten(1, 2)[:, :height].movedim(-1, 1)


def _mix_rows(d: Tensor) -> tuple[Tensor, ...]:
    even4, odd4 = sub(d[4], d[2], alpha=4), sub(d[3], d[1], alpha=4)
    even, odd = d[4] - d[2], d[3] - d[1]
    return (
        add(even, d[0] - d[2], alpha=4),
        even4 + odd4,
        even4 - odd4,
        add(even, odd, alpha=2),
        sub(even, odd, alpha=2),
        (d[5] - d[3]).sub_(odd, alpha=4),
    )


def _unmix_rows(m: Sequence[Tensor], out: Tensor) -> None:
    sum1, difference1, sum2, difference2 = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    add(sum1, sum2, out=out[0]).add_(m[0])
    add(difference1, difference2, alpha=2, out=out[1])
    add(sum1, sum2, alpha=4, out=out[2])
    add(difference1, difference2, alpha=8, out=out[3]).add_(m[5])


class WinogradConv2d(nn.Conv2d):
    """`nn.Conv2d` that takes the faster way where it suits."""

    def forward(self, x: Tensor) -> Tensor:
        if suits(self, x):
            return winograd_conv(x, row_kernels(self.weight, x.shape), self.bias)
        return super().forward(x)
