"""From one image's query predictions to instances at its original size."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmengine.structures import InstanceData
from torch import Tensor

MASK_STRIDE = 4
# Masks are upsampled a few at a time, so that memory holds little more than the result.
_CHUNK_PIXELS = {'cpu': 2**20, 'cuda': 2**26}


def mask_confidence(mask_logits: Tensor) -> Tensor:
    """The (N,) mean probability inside each of (N, h, w) masks, and 0 for an empty one."""
    inside = mask_logits > 0
    return (mask_logits.sigmoid() * inside).sum((1, 2)) / inside.sum((1, 2)).clamp(min=1)


def unpadded(mask_logits: Tensor, size: Sequence[int], stride: int = MASK_STRIDE) -> Tensor:
    """The part of (N, h, w) logits that covers an input of `size`."""
    height, width = ((side + stride - 1) // stride for side in size)
    return mask_logits[:, :height, :width]


def select_instances(
    class_logits: Tensor, mask_logits: Tensor, max_per_image: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Rank query and class pairs by class probability × mean probability inside the mask.

    Args:
        class_logits: (N, classes + 1).
        mask_logits: (N, h, w), without padding.
        max_per_image: K is the smaller of this and N·classes.

    Returns:
        (K,) scores from best to worst, (K,) labels, and the (K,) queries that they come from.
    """
    scores = class_logits.float().softmax(-1)[:, :-1] * mask_confidence(mask_logits)[:, None]
    best, indices = scores.flatten().topk(min(max_per_image, scores.numel()))
    return best, indices % scores.shape[1], indices // scores.shape[1]


def upsample_logits(
    mask_logits: Tensor,
    input_size: Sequence[int],
    original_size: Sequence[int],
    scratch: Tensor | None = None,
    stride: int = MASK_STRIDE,
) -> Tensor:
    """(K, h, w) logits of a padded input to (K, H, W) at the original size.

    The result may live in the memory of `scratch`, which spares a large photo's allocation.
    """
    logits = F.interpolate(mask_logits[None], scale_factor=stride, mode='bilinear')
    logits = logits[..., : input_size[0], : input_size[1]]
    if tuple(input_size) != tuple(original_size):
        out = (logits.new_empty(0) if scratch is None else scratch).resize_(0)
        logits = torch.ops.aten.upsample_bilinear2d.out(logits, original_size, False, out=out)
    return logits[0]


def mask_boxes(masks: Tensor) -> Tensor:
    """(K, 4) x1, y1, x2, y2 around (K, H, W) boolean masks; zeros for an empty mask."""
    bitmaps = masks.view(torch.uint8)  # Reductions over bytes are vectorised; `any` is not.
    columns, rows = bitmaps.amax(1), bitmaps.amax(2)
    starts = [lines.argmax(1) for lines in (columns, rows)]
    ends = [lines.shape[1] - lines.flip(1).argmax(1) for lines in (columns, rows)]
    return (torch.stack(starts + ends, 1) * rows.amax(1, keepdim=True)).float()


def box_corners(masks: Tensor) -> tuple[Tensor, Tensor]:
    """The (K, 2) first and last corners, as x and y, of `mask_boxes`: slower, but exportable."""
    bitmaps, starts, ends = masks.to(torch.uint8), [], []
    for axis in (1, 2):
        lines = bitmaps.amax(axis).float()
        numbers = torch.arange(1, lines.shape[1] + 1, device=masks.device).float()
        ends.append((lines * numbers).amax(1))
        starts.append(ends[-1] - (lines * (ends[-1][:, None] + 1 - numbers)).amax(1))
    return torch.stack(starts, 1), torch.stack(ends, 1)


def to_instances(
    class_logits: Tensor,
    mask_logits: Tensor,
    input_size: Sequence[int],
    original_size: Sequence[int],
    max_per_image: int = 100,
    score_thr: float = 0.0,
    stride: int = MASK_STRIDE,
) -> InstanceData:
    """Scores, labels, boolean masks and boxes.

    Args:
        class_logits: (N, classes + 1).
        mask_logits: (N, h, w) at `stride` of the padded input.
        input_size: Height and width of the input without its padding.
        original_size: Height and width of the masks to return.
        max_per_image: The most instances to return.
        score_thr: Instances that score less are dropped before they are upsampled.
    """
    scores, labels, queries = select_instances(
        class_logits, unpadded(mask_logits, input_size, stride), max_per_image
    )
    if score_thr > 0:
        kept = scores >= score_thr
        scores, labels, queries = scores[kept], labels[kept], queries[kept]

    masks = mask_logits.new_empty((len(queries), *original_size), dtype=torch.bool)
    pixels = max(input_size[0] * input_size[1], original_size[0] * original_size[1])
    step = max(_CHUNK_PIXELS.get(masks.device.type, _CHUNK_PIXELS['cuda']) // pixels, 1)
    scratch = mask_logits.new_empty(0)
    for start in range(0, len(queries), step):
        chunk = slice(start, start + step)
        logits = upsample_logits(
            mask_logits[queries[chunk]], input_size, original_size, scratch, stride
        )
        torch.gt(logits, 0, out=masks[chunk])
    return InstanceData(scores=scores, labels=labels, masks=masks, bboxes=mask_boxes(masks))
