"""Stand in for `mmcv._ext`, the compiled ops that mmcv-lite lacks and `mmdet.models` imports.

The functions keep the compiled signatures, which write their results into tensors passed in.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any, NoReturn

import torch
import torchvision
from torch import Tensor

EXTENSION = 'mmcv._ext'
_AVERAGE_POOLING = 1


def has_compiled_ops() -> bool:
    spec = find_spec(EXTENSION)
    return spec is not None and spec.origin is not None


def _refuse(op: str) -> NoReturn:
    raise NotImplementedError(
        f'The op "{op}" needs compiled mmcv, and only mmcv-lite is installed. '
        'Replace mmcv-lite with mmcv 2.1.0, or use a model that does without this op.'
    )


def _missing_op(name: str) -> Callable[..., NoReturn]:
    if name.startswith('__'):
        raise AttributeError(name)
    return lambda *args, **kwargs: _refuse(name)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    *_argmax: Tensor,
    aligned_height: int,
    aligned_width: int,
    pool_mode: int,
    **sampling: Any,
) -> None:
    if pool_mode != _AVERAGE_POOLING:
        _refuse('roi_align with pool_mode="max"')
    size = (aligned_height, aligned_width)
    output.copy_(torchvision.ops.roi_align(features.float(), rois.float(), size, **sampling))


def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    _argmax_y: Tensor,
    _argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    grad_input.copy_(
        torch.ops.torchvision._roi_align_backward(
            grad_output.float(),
            rois.float(),
            spatial_scale,
            aligned_height,
            aligned_width,
            *grad_input.shape,
            sampling_ratio,
            aligned,
        )
    )


def _focal_loss(
    logits: Tensor, labels: Tensor, class_weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    """(N, C) losses for (N, C) logits and (N,) labels, of which C means background."""
    targets = labels[:, None] == torch.arange(logits.shape[1], device=labels.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits.float(), targets.float(), alpha, gamma)
    return loss * class_weight[labels, None] if class_weight.numel() else loss


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, class_weight: Tensor, output: Tensor, **focus: float
) -> None:
    output.copy_(_focal_loss(logits, labels, class_weight, **focus))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, class_weight: Tensor, grad_input: Tensor, **focus: float
) -> None:
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        loss = _focal_loss(logits, labels, class_weight, **focus).sum()
    grad_input.copy_(torch.autograd.grad(loss, logits)[0])


def install() -> None:
    if find_spec(EXTENSION) is not None:
        return
    extension = module_from_spec(ModuleSpec(EXTENSION, loader=None))
    ops = (
        nms,
        roi_align_forward,
        roi_align_backward,
        sigmoid_focal_loss_forward,
        sigmoid_focal_loss_backward,
    )
    vars(extension).update({op.__name__: op for op in ops}, __getattr__=_missing_op)
    sys.modules[EXTENSION] = extension
    # mmcv has deformable attention in plain torch, and takes it unless this flag is set.
    vars(import_module('mmcv.ops.multi_scale_deform_attn'))['IS_CUDA_AVAILABLE'] = False
