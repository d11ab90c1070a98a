import numpy as np
import pytest
from mmdet.datasets.transforms import PackDetInputs, RandomFlip
from mmdet.structures.mask import BitmapMasks

from mmdet_moqt.data.loading import PackPlanarInputs, RandomBitmapFlip


@pytest.mark.parametrize('axes', [(), 0, 1, (0, 1)])
def test_packing_only_reorders_the_axes(axes):
    image = np.flip(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8), axes)
    inputs = PackPlanarInputs()({'img': image})['inputs']
    assert inputs.is_contiguous() and (inputs.numpy() == image.transpose(2, 0, 1)).all()


@pytest.mark.parametrize('flags', [[], [False, False], [True, False]])
def test_masks_are_packed_as_mmdetection_packs_them(flags):
    results = {
        'gt_masks': BitmapMasks(np.random.default_rng(0).integers(0, 2, (len(flags), 5, 7)), 5, 7),
        'gt_bboxes_labels': np.arange(len(flags)),
        'gt_ignore_flags': np.array(flags, bool),
    }
    ours, stock = (pack()(results)['data_samples'] for pack in (PackPlanarInputs, PackDetInputs))
    for part in ('gt_instances', 'ignored_instances'):
        assert np.array_equal(ours.get(part).masks.masks, stock.get(part).masks.masks)
        assert ours.get(part).labels.tolist() == stock.get(part).labels.tolist()


@pytest.mark.parametrize('direction', ['horizontal', 'vertical', 'diagonal'])
@pytest.mark.parametrize('count', [0, 2])
def test_masks_are_flipped_as_mmdetection_flips_them(direction, count):
    pixels = np.random.default_rng(0).integers(0, 2, (3, 5, 7), np.uint8)
    results = {'img': pixels.transpose(1, 2, 0), 'gt_masks': BitmapMasks(pixels[:count], 5, 7)}
    ours, stock = (flip(1.0, direction)({**results}) for flip in (RandomBitmapFlip, RandomFlip))
    assert np.array_equal(ours['gt_masks'].masks, stock['gt_masks'].masks)
    assert np.array_equal(ours['img'], stock['img'])
