import numpy as np
import pytest
import torch

from mmdet_moqt.data.rle import decode_masks, encode_masks, parse_rle
from tests.data_files import box_masks, rle


def test_coding_equals_pycocotools():
    rng = np.random.default_rng(0)
    for _ in range(500):
        mask = rng.random(rng.integers(1, 10, 2)) < rng.uniform(-0.1, 1.1)
        assert encode_masks(torch.from_numpy(mask[None])) == [rle(mask)]
        assert (decode_masks([parse_rle(rle(mask))], mask.shape)[0] == mask).all()


def test_long_and_shrinking_runs():
    masks = box_masks([(900, 3, 990, 700), (0, 0, 1000, 800), (5, 790, 6, 800)], (800, 1000))
    masks[0, ::7] &= np.random.default_rng(0).random((115, 1000)) < 0.5
    assert encode_masks(masks) == [rle(mask) for mask in masks]
    assert (decode_masks(encode_masks(masks), (800, 1000)) == masks).all()


@pytest.mark.parametrize('counts', ['', 'abc', '5é', '99', [3, 4], [30, -6], None, [[24]]])
def test_damaged_rle_is_refused(counts):
    with pytest.raises(ValueError, match='RLE'):
        parse_rle({'size': [4, 6], 'counts': counts})
