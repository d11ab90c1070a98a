import pytest
import torch
import torch.nn.functional as F

from mmdet_moqt.models.ops.winograd import WinogradConv2d, suits

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason='needs oneDNN')


@pytest.mark.parametrize('shape', [(1, 16, 1), (2, 17, 5), (1, 103, 8)])
@pytest.mark.parametrize('layout', [torch.channels_last, torch.contiguous_format])
@torch.no_grad()
def test_it_equals_the_plain_convolution(shape, layout):
    conv = WinogradConv2d(128, 24, 3, padding=1)
    x = torch.randn(shape[0], 128, *shape[1:]).contiguous(memory_format=layout)
    assert suits(conv, x)
    torch.testing.assert_close(
        conv(x), F.conv2d(x, conv.weight, conv.bias, padding=1), atol=3e-5, rtol=0
    )


def test_it_stays_out_of_training_16_bits_and_other_geometries():
    conv, x = WinogradConv2d(128, 8, 3, padding=1), torch.randn(1, 128, 16, 16)
    assert not suits(conv, x)
    with torch.no_grad():
        assert not suits(WinogradConv2d(128, 8, 3, stride=2, padding=1), x)
        assert not suits(WinogradConv2d(128, 8, 3, padding=1, padding_mode='reflect'), x)
        with torch.autocast('cpu', torch.bfloat16):
            assert not suits(conv, x)
