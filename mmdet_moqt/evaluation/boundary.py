"""Boundary AP (Cheng et al., CVPR 2021): matches need the IoU of both masks and boundaries."""

import math

import cv2
import numpy as np
from pycocotools.cocoeval import COCOeval

from ..data.rle import Rle, decode_crop

WIDTH_SHARE = 0.02  # Of the image's diagonal.

_Band = tuple[np.ndarray, int, int]


class BoundaryEval(COCOeval):
    def computeIoU(self, imgId: int, catId: int) -> np.ndarray:
        ious = super().computeIoU(imgId, catId)
        if not len(ious):
            return ious
        truths = self._gts[imgId, catId]
        found = sorted(self._dts[imgId, catId], key=lambda record: -record['score'])
        # The lesser of two IoUs decides, so only pairs whose masks match need their boundaries.
        close = (ious >= min(self.params.iouThrs)) & [not truth['iscrowd'] for truth in truths]
        for column in np.flatnonzero(close.any(axis=0)):
            band = _band(truths[column]['segmentation'])
            for row in np.flatnonzero(close[:, column]):
                iou = _iou(band, _band(found[row]['segmentation']))
                ious[row, column] = min(ious[row, column], iou)
        return ious


def _band(mask: Rle) -> _Band:
    """The part of a mask near its outline: a crop, its top and its left."""
    crop, top, left = decode_crop(mask)
    side = 2 * max(1, round(WIDTH_SHARE * math.hypot(*mask['size']))) + 1
    if min(crop.shape) < side:
        return crop, top, left
    window = np.ones((side, side), np.uint8)
    return (
        crop - cv2.erode(crop, window, borderType=cv2.BORDER_CONSTANT, borderValue=(0,)),
        top,
        left,
    )


def _iou(*bands: _Band) -> float:
    top, left = max(band[1] for band in bands), max(band[2] for band in bands)
    bottom = min(y + crop.shape[0] for crop, y, _ in bands)
    right = min(x + crop.shape[1] for crop, _, x in bands)
    first, second = (crop[top - y : bottom - y, left - x : right - x] for crop, y, x in bands)
    shared = np.count_nonzero(first & second)
    return shared / (sum(np.count_nonzero(crop) for crop, _, _ in bands) - shared)
