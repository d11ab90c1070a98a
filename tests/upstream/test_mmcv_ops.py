"""The stand-in ops against plain statements. With compiled mmcv, the same tests check its ops."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from mmcv import ops
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from mmdet_moqt.upstream import mmcv_ops

lite_only = pytest.mark.skipif(mmcv_ops.has_compiled_ops(), reason='compiled mmcv has every op')


def random_boxes(count):
    corners = torch.rand(count, 2) * 20
    return torch.cat([corners, corners + 2 + torch.rand(count, 2) * 10], 1)


@pytest.mark.parametrize('offset', [0, 1])
def test_nms_is_greedy_suppression(offset):
    boxes, scores = random_boxes(80), torch.rand(80)
    grown = boxes + torch.tensor([0, 0, offset, offset])
    sides = torch.minimum(grown[:, None, 2:], grown[:, 2:]) - grown[:, None, :2].maximum(
        grown[:, :2]
    )
    overlap = sides.clamp(min=0).prod(-1)
    iou = overlap / (overlap.diag()[:, None] + overlap.diag() - overlap)
    kept = []
    for index in scores.argsort(descending=True).tolist():
        if all(iou[index, other] <= 0.3 for other in kept):
            kept.append(index)
    assert ops.nms(boxes, scores, 0.3, offset=offset)[1].tolist() == kept
    assert mmcv_ops.nms(boxes, scores, 0.3, offset).tolist() == kept


def test_roi_align_samples_bin_centres_and_has_their_gradient():
    features = torch.randn(1, 3, 24, 24, requires_grad=True)
    box = torch.tensor([4.0, 6.0, 31.0, 40.0])
    output = ops.roi_align(features, F.pad(box, (1, 0))[None], (4, 4), 0.5, 1, 'avg', True)
    centres = (torch.arange(4) + 0.5) / 4
    xs, ys = (box[i] + centres * (box[i + 2] - box[i]) for i in (0, 1))
    grid = torch.stack(torch.meshgrid(xs, ys, indexing='xy'), -1) / 24 - 1
    expected = F.grid_sample(features, grid[None], align_corners=False)
    torch.testing.assert_close(output, expected, atol=1e-4, rtol=1e-4)
    weights = torch.randn_like(output)
    gradients = [torch.autograd.grad(x, features, weights)[0] for x in (output, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.skipif(not mmcv_ops.has_compiled_ops(), reason='needs compiled mmcv as the oracle')
@pytest.mark.parametrize('aligned', [True, False])
def test_roi_align_equals_the_compiled_op(aligned, monkeypatch):
    features = torch.randn(2, 3, 16, 16, requires_grad=True)
    rois = torch.cat([torch.randint(2, (9, 1)), random_boxes(9) * 1.5 - 4], 1)

    def pooled_and_gradient():
        pooled = ops.roi_align(features, rois, (3, 5), 0.5, 0, 'avg', aligned)
        return pooled, torch.autograd.grad(pooled.square().sum(), features)[0]

    compiled = pooled_and_gradient()
    monkeypatch.setattr(sys.modules['mmcv.ops.roi_align'], 'ext_module', mmcv_ops)
    torch.testing.assert_close(pooled_and_gradient(), compiled)


@lite_only
def test_focal_loss_equals_mmdetections_own_formula():
    logits, labels = torch.randn(20, 3, requires_grad=True), torch.randint(4, (20,))
    loss = ops.sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, 'none')
    expected = py_sigmoid_focal_loss(logits, F.one_hot(labels, 4)[:, :3], reduction='none')
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), logits) for x in (loss, expected)))


@lite_only
def test_other_ops_raise_an_error_that_names_them():
    with pytest.raises(NotImplementedError, match=r'softnms.*compiled mmcv'):
        ops.soft_nms(random_boxes(4), torch.rand(4))
    with pytest.raises(NotImplementedError, match='pool_mode="max"'):
        ops.roi_align(torch.ones(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]]), 2, 1.0, 0, 'max')


def test_a_fresh_process_can_unpickle_our_transforms(tmp_path):
    """That is all a spawned loader worker does to get our patches."""
    code = 'import pickle; pickle.loads(b"cmmdet_moqt.data.geometry\\nLargeScaleJitter\\n.")(64)'
    assert subprocess.run([sys.executable, '-c', code], cwd=tmp_path).returncode == 0


@pytest.mark.cuda
def test_deformable_attention_on_a_gpu_equals_the_cpu():
    attention = ops.MultiScaleDeformableAttention(32, num_levels=1, batch_first=True).eval()
    inputs = dict(
        query=torch.randn(1, 16, 32),
        reference_points=torch.rand(1, 16, 1, 2),
        spatial_shapes=torch.tensor([[4, 4]]),
        level_start_index=torch.tensor([0]),
    )
    expected = attention(**inputs)
    output = attention.cuda()(**{key: value.cuda() for key, value in inputs.items()})
    torch.testing.assert_close(output.cpu(), expected, atol=1e-3, rtol=1e-3)
