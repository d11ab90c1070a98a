"""Stock heads that go wrong on padded, non-square or empty images."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.dense_heads import RTMDetInsSepBNHead, YOLACTHead, YOLACTProtonet
from mmdet.models.roi_heads import DIIHead
from mmdet.models.roi_heads.mask_heads import DynamicMaskHead
from mmdet.structures.bbox import scale_boxes
from mmengine.structures import InstanceData
from torch import Tensor, nn

from ...models.postprocess import upsample_logits
from ...registry import HEADS


@HEADS.register_module()
class SafeYOLACTHead(YOLACTHead):
    """An image without instances gets the hard negatives of one positive, and not every anchor."""

    def OHEMloss_by_feat_single(
        self,
        logits: Tensor,
        boxes: Tensor,
        anchors: Tensor,
        labels: Tensor,
        *targets: Tensor,
        **kw: Any,
    ) -> tuple[Tensor, Tensor]:
        per_anchor: Sequence[Tensor] = (logits, boxes, anchors, labels, *targets)
        if (labels == self.num_classes).all():
            difficulty = self.loss_cls(logits.detach(), labels)
            hardest = difficulty.topk(self.train_cfg['neg_pos_ratio']).indices
            per_anchor = [values[hardest] for values in per_anchor]
        return super().OHEMloss_by_feat_single(*per_anchor, **kw)


@HEADS.register_module()
class SafeYOLACTProtonet(YOLACTProtonet):
    """Prototypes cover the padded input, where the stock head takes them to cover the image."""

    def crop_mask_preds(
        self, mask_preds: list[Tensor], metas: list[dict], positives: list[InstanceData]
    ) -> list[Tensor]:
        padded = [{'img_shape': meta['batch_input_shape']} for meta in metas]
        return super().crop_mask_preds(mask_preds, padded, positives)

    def _predict_by_feat_single(
        self, mask_preds: Tensor, bboxes: Tensor, img_meta: dict, rescale: bool
    ) -> Tensor:
        if rescale:
            bboxes /= _box_scale(bboxes, img_meta)
        size = img_meta['ori_shape' if rescale else 'img_shape']
        return upsample_logits(mask_preds, img_meta['img_shape'], size) > self.test_cfg.mask_thr


@HEADS.register_module()
class SafeRTMDetInsSepBNHead(RTMDetInsSepBNHead):
    """The stock head scales a mask's height by the width's factor, and the reverse."""

    def _bbox_mask_post_process(self, *, img_meta: dict, **kwargs: Any) -> InstanceData:
        x_scale, y_scale = img_meta['scale_factor']
        swapped = {**img_meta, 'scale_factor': (y_scale, x_scale)}
        results = super()._bbox_mask_post_process(img_meta=swapped, **kwargs)
        if kwargs['rescale']:
            results.bboxes = scale_boxes(results.bboxes, (y_scale / x_scale, x_scale / y_scale))
        return results


@HEADS.register_module()
class SafeDIIHead(DIIHead):
    """QueryInst's class loss is divided by the number of instances, here never by zero."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.loss_cls.register_forward_pre_hook(_at_least_one_instance, with_kwargs=True)


@HEADS.register_module()
class SafeDynamicMaskHead(DynamicMaskHead):
    """QueryInst's boxes may cover no pixel, where pasting fails. Those get empty masks."""

    def _predict_by_feat_single(
        self, mask_preds: Tensor, bboxes: Tensor, img_meta: dict, rescale: bool, **kwargs: Any
    ) -> Tensor:
        extent = bboxes.new_tensor(img_meta['img_shape'][1::-1])
        starts, ends = bboxes[:, :2].clamp(min=0), bboxes[:, 2:].minimum(extent)
        outside = ~(starts < ends).all(1, keepdim=True)  # Or inverted, or NaN.
        masks = super()._predict_by_feat_single(
            mask_preds=mask_preds.masked_fill(outside[..., None, None], -math.inf),
            bboxes=torch.where(outside, bboxes.new_tensor([0, 0, 1, 1]), bboxes),
            img_meta=img_meta,
            rescale=rescale,
            **kwargs,
        )
        if rescale:
            bboxes /= _box_scale(bboxes, img_meta)
        return masks


def _box_scale(boxes: Tensor, img_meta: dict) -> Tensor:
    """MMDetection's mask heads also rescale the boxes, in place."""
    return boxes.new_tensor(img_meta['scale_factor']).repeat(2)


def _at_least_one_instance(loss: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    return args, {**kwargs, 'avg_factor': kwargs['avg_factor'].clamp(min=1)}
