"""MMDetection's detectors under `SafeDetector`."""

import math
from typing import Any

from mmdet.models import detectors as stock

from ...registry import DETECTORS
from ..detector import SafeDetector, SafeQueryDetector


class _TwoStage(SafeDetector):
    max_mask_pixels = math.inf  # Masks are pasted a few at a time already.


@DETECTORS.register_module()
class SafeMaskRCNN(_TwoStage, stock.MaskRCNN):
    pass


@DETECTORS.register_module()
class SafeMaskScoringRCNN(_TwoStage, stock.MaskScoringRCNN):
    pass


@DETECTORS.register_module()
class SafeCascadeRCNN(_TwoStage, stock.CascadeRCNN):
    pass


@DETECTORS.register_module()
class SafeHybridTaskCascade(_TwoStage, stock.HybridTaskCascade):
    pass


@DETECTORS.register_module()
class SafeQueryInst(_TwoStage, stock.QueryInst):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # Its RoI head fails on any other number.
        self.roi_head.test_cfg.max_per_img = self.rpn_head.num_proposals


@DETECTORS.register_module()
class SafeYOLACT(SafeDetector, stock.YOLACT):
    pass


@DETECTORS.register_module()
class SafeCondInst(SafeDetector, stock.CondInst):
    pass


@DETECTORS.register_module()
class SafeRTMDet(SafeDetector, stock.RTMDet):
    pass


@DETECTORS.register_module()
class SafeSOLO(SafeDetector, stock.SOLO):
    predicts_boxes = False


@DETECTORS.register_module()
class SafeSOLOv2(SafeDetector, stock.SOLOv2):
    predicts_boxes = False


@DETECTORS.register_module()
class SafeMaskFormer(SafeQueryDetector, stock.MaskFormer):
    pass


@DETECTORS.register_module()
class SafeMask2Former(SafeQueryDetector, stock.Mask2Former):
    pass
