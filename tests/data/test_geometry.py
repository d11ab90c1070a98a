import cv2
import numpy as np
import pytest
from mmdet.structures.mask import BitmapMasks

from mmdet_moqt.data.geometry import LargeScaleJitter
from mmdet_moqt.data.synthetic import draw_scene


def sample(size, seed):
    """An image whose three channels are its three masks."""
    masks = draw_scene(np.random.default_rng(seed), size, instances=3)[1].astype(np.uint8)
    return dict(
        img=np.ascontiguousarray(masks.transpose(1, 2, 0)) * 255,
        gt_masks=BitmapMasks(masks, *masks.shape[1:]),
        gt_bboxes_labels=np.arange(3),
        gt_ignore_flags=np.zeros(3, bool),
    )


@pytest.mark.parametrize('size', [(200, 150), (40, 61), (900, 70)])
def test_masks_boxes_and_labels_stay_on_their_pixels(size):
    np.random.seed(0)
    dropped = 0
    for seed in range(25):
        result = LargeScaleJitter(96, (0.1, 3), pad_value=0)(sample(size, seed))
        image, masks, labels = result['img'], result['gt_masks'], result['gt_bboxes_labels']
        assert image.shape == (96, 96, 3)
        assert len(masks) == len(result['gt_ignore_flags']) == len(labels)
        assert np.array_equal(result['gt_bboxes'].numpy(), masks.get_bboxes('hbox').numpy())
        every = np.zeros((96, 96, 3), bool)
        every[..., labels] = masks.masks.transpose(1, 2, 0)
        assert every[image > 135].all() and not every[image < 120].any()
        dropped += 3 - len(labels)
    assert dropped


@pytest.mark.parametrize('ratio', [0.5, 1, 2.5])
def test_it_equals_resizing_the_whole_image_and_cropping(ratio, monkeypatch):
    monkeypatch.setattr(np.random, 'randint', lambda bound: (bound // 3).astype(int))
    source = np.dstack([*np.mgrid[:150, :200], np.zeros((150, 200))]).astype(np.uint8)
    whole = cv2.resize(source, (round(96 * ratio), round(72 * ratio)))
    top, left = ((max(side - 96, 0) + 1) // 3 for side in whole.shape[:2])
    crop = whole[top : top + 96, left : left + 96]
    expected = np.full((96, 96, 3), 128)
    expected[: crop.shape[0], : crop.shape[1]] = crop
    result = LargeScaleJitter(96, (ratio, ratio))({'img': source})
    assert np.abs(result['img'] - expected).max() <= 1  # One grey level is one source pixel.


@pytest.mark.parametrize('ratio', [0.3, 0.9, 1.7])
def test_masks_equal_whole_ones_resized(ratio):
    source = sample((100, 75), seed=0)
    whole = source['gt_masks'].masks.astype(np.float32)
    whole[0, :, :2] = source['gt_masks'].masks[0, :, :2] = 1  # One touches the border.
    size = round(100 * ratio), round(75 * ratio)
    shares = np.stack([cv2.resize(mask, size) for mask in whole])
    masks = LargeScaleJitter(200, (ratio / 2, ratio / 2))(source)['gt_masks'].masks
    covered = masks[:, : size[1], : size[0]]
    assert covered.sum() == masks.sum()
    assert covered[shares > 0.53].all() and not covered[shares < 0.47].any()


def test_an_instance_on_one_of_two_rows_survives_halving():
    masks = np.zeros((1, 2, 400), np.uint8)
    masks[0, 0, 50:300] = 1
    source = dict(img=np.zeros((2, 400, 3), np.uint8), gt_masks=BitmapMasks(masks, 2, 400))
    assert LargeScaleJitter(280, (1, 1))(source)['gt_masks'].areas.tolist() == [175]
