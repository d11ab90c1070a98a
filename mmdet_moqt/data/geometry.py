"""Geometric augmentation."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.registry import TRANSFORMS
from mmdet.structures.bbox import HorizontalBoxes

from .loading import as_bitmaps


@TRANSFORMS.register_module()
class LargeScaleJitter(BaseTransform):
    """Scale at random, then crop or pad to a square, computing only the pixels that stay.

    Instances that the crop empties are dropped, boxes are fitted to the remaining masks, and the
    image is kept even with none.

    Args:
        size: Side of the output.
        ratio_range: Bounds of the scaled image's longer side, relative to `size`.
        pad_value: Grey level of the padding below and to the right.
    """

    def __init__(
        self, size: int, ratio_range: tuple[float, float] = (0.1, 2.0), pad_value: int = 128
    ) -> None:
        self.size, self.ratio_range, self.pad_value = size, ratio_range, pad_value

    def transform(self, results: dict) -> dict:
        source_size = np.array(results['img'].shape[1::-1])
        longer_side = self.size * np.random.uniform(*self.ratio_range)
        scaled_size = np.maximum(np.round(source_size * longer_side / source_size.max()), 1)
        scale = scaled_size / source_size
        offset = np.random.randint(np.maximum(scaled_size - self.size, 0) + 1)

        # The source pixels under the crop, with a margin for interpolation.
        start = np.maximum(np.floor(offset / scale) - 1, 0).astype(int)
        stop = np.minimum(np.ceil((offset + self.size) / scale) + 1, source_size).astype(int)
        patch_size = np.maximum(np.round((stop - start) * scale), 1).astype(int)
        left, top = np.maximum(np.round(offset - start * scale), 0).astype(int)

        def resample(source: np.ndarray, canvas: np.ndarray, interpolation: int) -> None:
            patch = source[start[1] : stop[1], start[0] : stop[0]]
            patch = cv2.resize(patch, tuple(patch_size), interpolation=interpolation)
            patch = patch[top : top + self.size, left : left + self.size]
            canvas[: patch.shape[0], : patch.shape[1]] = patch

        image = np.full((self.size, self.size, 3), self.pad_value, results['img'].dtype)
        resample(results['img'], image, cv2.INTER_LINEAR)
        results.update(img=image, img_shape=image.shape[:2], scale_factor=tuple(scale.tolist()))

        if 'gt_masks' in results:
            sources = results['gt_masks'].to_ndarray()
            masks = np.zeros((len(sources), self.size, self.size), np.uint8)
            for source, canvas in zip(sources, masks, strict=True):
                # On 0 and 1, bilinear resizing rounds to the nearer: a smooth, unshifted outline.
                resample(source.astype(np.uint8, copy=False), canvas, cv2.INTER_LINEAR_EXACT)
            self._keep_visible(results, masks)
        return results

    def _keep_visible(self, results: dict, masks: np.ndarray) -> None:
        boxes = np.array([cv2.boundingRect(mask) for mask in masks], np.float32).reshape(-1, 4)
        visible = boxes[:, 2] > 0
        boxes[:, 2:] += boxes[:, :2]
        results['gt_masks'] = as_bitmaps(masks if visible.all() else masks[visible])
        results['gt_bboxes'] = HorizontalBoxes(boxes[visible])
        for key in ('gt_bboxes_labels', 'gt_ignore_flags', 'gt_instances_ids'):
            if key in results:
                results[key] = results[key][visible]
