import numpy as np
import pytest

from mmdet_moqt.data.loading import PackPlanarInputs


@pytest.mark.parametrize('axes', [(), 0, 1, (0, 1)])
def test_packing_only_reorders_the_axes(axes):
    image = np.flip(np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8), axes)
    inputs = PackPlanarInputs()({'img': image})['inputs']
    assert inputs.is_contiguous() and (inputs.numpy() == image.transpose(2, 0, 1)).all()
