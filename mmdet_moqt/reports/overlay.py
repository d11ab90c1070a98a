"""Draw instances on an image."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

# BGR, far apart in hue and rare in nature.
PALETTE = (
    (255, 64, 255), (255, 229, 0), (0, 214, 255), (64, 64, 255), (255, 128, 41),
    (3, 255, 118), (0, 128, 255), (255, 77, 160), (180, 160, 255), (200, 255, 170),
)  # fmt: skip
_OPACITY = 0.4


def draw_instances(
    image: np.ndarray,
    masks: Sequence[np.ndarray] | np.ndarray,
    labels: Sequence[int] | np.ndarray | None = None,
    scores: Sequence[float] | np.ndarray | None = None,
    class_names: Sequence[str] | None = None,
) -> np.ndarray:
    """A copy of an (H, W, 3) BGR image with (K, H, W) masks tinted, outlined and captioned."""
    canvas = image.copy()
    unit = max(round(max(image.shape[:2]) / 500), 1)
    captions = []
    for index in reversed(range(len(masks))):  # The first, and best, ends on top.
        mask = np.ascontiguousarray(masks[index], bool).view(np.uint8)
        x, y, width, height = cv2.boundingRect(mask)
        if not width:
            continue
        colour = PALETTE[index % len(PALETTE)]
        window = np.s_[y : y + height, x : x + width]
        tint = np.column_stack([np.eye(3) * (1 - _OPACITY), np.multiply(colour, _OPACITY)])
        cv2.copyTo(cv2.transform(canvas[window], tint), mask[window], canvas[window])
        outlines, _ = cv2.findContours(
            mask[window], cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(x, y)
        )
        cv2.drawContours(canvas, outlines, -1, colour, unit)
        words = []
        if labels is not None and class_names is not None and len(class_names) > 1:
            words.append(class_names[int(labels[index])])
        if scores is not None:
            words.append(f'{float(scores[index]):.2f}')
        if words:
            captions.append((' '.join(words), x, y, colour))
    for text, x, y, colour in captions:
        _caption(canvas, text, x, y, colour, font_size=6 * unit + 5)
    return canvas


def _caption(
    canvas: np.ndarray, text: str, x: int, y: int, colour: tuple[int, int, int], font_size: int
) -> None:
    """Write `text` on a tag above (x, y), kept inside the canvas."""
    font = ImageFont.load_default(font_size)
    tag = Image.new('RGB', (round(font.getlength(text)) + 4, round(font_size * 1.3)), colour)
    ImageDraw.Draw(tag).text((2, 0), text, fill='black', font=font)
    left, top = max(min(x, canvas.shape[1] - tag.width), 0), max(y - tag.height, 0)
    target = canvas[top : top + tag.height, left : left + tag.width]
    target[:] = np.asarray(tag)[: target.shape[0], : target.shape[1]]
