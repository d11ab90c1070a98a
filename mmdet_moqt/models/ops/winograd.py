"""3×3 convolutions with half the multiplications, for fp32 on a CPU.

Winograd's F(4, 3) runs down the rows: six 1×3 convolutions of mixed input rows give four output
rows, which otherwise take twelve. Rounding errors grow a few times, which bf16 could not bear.
"""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, add, sub

from .fused_conv import Geometry, fused_conv, pack_weight, plain_gradients

_ROW_GEOMETRY = Geometry(padding=(0, 1), stride=(1, 1), dilation=(1, 1), groups=1)
_KERNEL_MIX = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)
# Below these, mixing the rows and readying the kernels cost what they save.
_MIN_CHANNELS, _MIN_ROWS, _MIN_PIXELS = 128, 16, 2048
_BAND_VALUES = 2**19  # Of each intermediate map, so that they stay in cache.


def suits(x: Tensor, weight: Tensor, geometry: Geometry) -> bool:
    return (
        x.dtype == torch.float32
        and (weight.shape[2:], geometry) == ((3, 3), ((1, 1), (1, 1), (1, 1), 1))
        and min(weight.shape[:2]) >= _MIN_CHANNELS
        and x.shape[2] >= _MIN_ROWS
        and x.numel() >= _MIN_PIXELS * x.shape[1]
    )


def row_kernels(weight: Tensor, input_shape: torch.Size) -> list[Tensor]:
    """Six packed (O, I, 1, 3) kernels from an (O, I, 3, 3) one."""
    rows = weight.permute(2, 0, 3, 1)
    mixed = weight.new_tensor(_KERNEL_MIX) @ rows.flatten(1)
    kernels = mixed.view(6, len(weight), 1, 3, -1).movedim(-1, 2)
    return [pack_weight(kernel, _ROW_GEOMETRY, input_shape) for kernel in kernels]


def convolve(x: Tensor, kernels: Sequence[Tensor], bias: Tensor | None) -> Tensor:
    """The padded 3×3 convolution of (B, I, H, W) maps, with channels last in memory."""
    batch, _, height, width = x.shape
    output = x.new_empty(batch, -(-height // 4), 4, width, kernels[0].shape[0])
    # The second product enters all four output rows once, so it carries the bias.
    biases = (None, bias, None, None, None, None)
    for rows, out in _bands(x, output):
        products = [
            fused_conv(mixed.movedim(-1, 1), kernel, offset, _ROW_GEOMETRY).movedim(1, -1)
            for mixed, kernel, offset in zip(_mix_rows(rows), kernels, biases, strict=True)
        ]
        _unmix_rows(products, out)
    # Detached, as autograd would not let the caller change a view in place.
    return output.flatten(1, 2)[:, :height].movedim(-1, 1).detach()


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """The (O, I, 3, 3) gradient for (B, I, H, W) inputs and a (B, O, H, W) output gradient."""
    gradient = _with_rows(gradient.movedim(1, -1), 0, -(-x.shape[2] // 4) * 4)
    totals = x.new_zeros(6, gradient.shape[-1], 1, 3, x.shape[1])
    for rows, out in _bands(x, gradient.unflatten(1, (-1, 4))):
        for total, mixed, spread in zip(
            totals.movedim(-1, 2), _mix_rows(rows), _spread_rows(out), strict=True
        ):
            pair = spread.movedim(-1, 1), mixed.movedim(-1, 1)
            total += plain_gradients(*pair, total, _ROW_GEOMETRY, of_input=False)[1]
    rows = x.new_tensor(_KERNEL_MIX).T @ totals.flatten(1)
    return rows.view(3, totals.shape[1], 3, -1).permute(1, 3, 0, 2)


def _bands(x: Tensor, output: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """A few (6, b, T, W, I) tiles of `x`, and the (4, b, T, W, O) ones of `output`, at a time.

    Args:
        x: (B, I, H, W).
        output: (B, H / 4, 4, W, O).
    """
    _, tiles, _, width, channels = output.shape
    at_once = max(_BAND_VALUES // (width * channels), 1)
    images = max(at_once // tiles, 1)
    for maps, outs in zip(x.movedim(1, -1).split(images), output.split(images), strict=True):
        start = 0
        for out in outs.tensor_split(-(-tiles // at_once), 1):
            stop = start + 4 * out.shape[1]
            rows = _with_rows(maps, start - 1, stop + 1)
            yield rows.unfold(1, 6, 4).movedim(-1, 0), out.movedim(2, 0)
            start = stop


def _with_rows(maps: Tensor, start: int, stop: int) -> Tensor:
    """These rows of (B, H, W, C) maps, zero beyond their edges."""
    above, below = max(-start, 0), max(stop - maps.shape[1], 0)
    inside = maps[:, start + above : stop]
    return F.pad(inside, (0, 0, 0, 0, above, below)) if above or below else inside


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


def _spread_rows(g: Tensor) -> tuple[Tensor, ...]:
    """The transpose of `_unmix_rows`."""
    even, odd = g[0] + g[2], g[1] + g[3]
    even4, odd4 = add(g[0], g[2], alpha=4), add(g[1], g[3], alpha=4)
    return g[0], even + odd, even - odd, add(even4, odd4, alpha=2), sub(even4, odd4, alpha=2), g[3]
