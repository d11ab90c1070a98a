"""The hand-written forward and backward passes, against torch's own ops."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from mmdet_moqt.models.ops import winograd
from mmdet_moqt.models.ops.cpu_conv import CpuConv2d, cpu_conv
from mmdet_moqt.models.ops.enhancement import amplify, distance
from mmdet_moqt.models.ops.fused_conv import Geometry, can_fuse
from mmdet_moqt.models.ops.group_norm import ChannelsLastGroupNorm
from mmdet_moqt.models.ops.max_pool import lean_max_pool

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason='needs oneDNN')


def leaf(*shape, layout=torch.channels_last):
    values = torch.randn(shape)
    return (values.contiguous(memory_format=layout) if len(shape) == 4 else values).requires_grad_()


def assert_same(fast, plain, leaves, tolerance=1e-5):
    """The values, and the gradients of a random sum, are within `tolerance` of their norms."""
    weights = torch.randn_like(plain).contiguous()
    ours, theirs = ([y, *torch.autograd.grad((y * weights).sum(), leaves)] for y in (fast, plain))
    for found, expected in zip(ours, theirs, strict=True):
        assert found.shape == expected.shape
        assert (found - expected).norm() <= tolerance * expected.norm()


def bf16(x):
    with torch.autocast('cpu', torch.bfloat16):
        if not can_fuse(x):
            pytest.skip('oneDNN has no bf16 on this CPU')
    return torch.autocast('cpu', torch.bfloat16)


# One band of several images, one band for each image, and several bands with a ragged last one.
@pytest.mark.parametrize('shape', [(2, 17, 61), (3, 16, 48), (1, 103, 20), (1, 2048, 1)])
@pytest.mark.parametrize('layout', [torch.channels_last, torch.contiguous_format])
def test_winograd_equals_the_plain_convolution(shape, layout, monkeypatch):
    monkeypatch.setattr(winograd, '_BAND_VALUES', 2**15 if shape[0] != 2 else 2**19)
    conv, x = CpuConv2d(128, 144, 3, padding=1), leaf(shape[0], 128, *shape[1:], layout=layout)
    y = conv(x)
    assert y.grad_fn.by_rows
    plain = F.conv2d(x, conv.weight, conv.bias, padding=1)
    torch.testing.assert_close(y, plain, atol=3e-5, rtol=0)
    assert_same(y, plain, [x, *conv.parameters()])


def test_other_padding_than_zeros_is_left_to_torch():
    conv, x = CpuConv2d(128, 128, 3, padding=1, padding_mode='reflect'), leaf(8, 128, 16, 16)
    torch.testing.assert_close(conv(x), nn.Conv2d.forward(conv, x))


def test_winograd_stays_out_of_16_bits_and_other_geometries():
    def suits(x, **options):
        conv = nn.Conv2d(128, 128, 3, **{'padding': 1, **options})
        return winograd.suits(x, conv.weight, Geometry.of(conv))

    x = torch.randn(8, 128, 16, 16)
    assert suits(x)
    assert not any([suits(x.bfloat16()), suits(x, stride=2), suits(x, padding=2, dilation=2)])


@pytest.mark.parametrize(
    'options',
    [
        dict(kernel_size=1),
        dict(kernel_size=1, stride=2),
        dict(kernel_size=3, padding=1),
        dict(kernel_size=3, padding=2, dilation=2, groups=4),
    ],
    ids=str,
)
@pytest.mark.parametrize('relu', [False, True])
@pytest.mark.parametrize('narrow', [False, True])
def test_the_fused_convolution_equals_its_parts(options, relu, narrow):
    conv, x = nn.Conv2d(256, 288, bias=False, **options), leaf(2, 256, 33, 32)
    scale, bias, residual = leaf(288), leaf(288), leaf(*conv(x).shape)
    if narrow:
        with bf16(x):
            fast = cpu_conv(x, conv, scale, bias, residual.bfloat16(), relu)
        assert fast.dtype == torch.bfloat16
    else:
        fast = cpu_conv(x, conv, scale, bias, residual, relu)
    plain = conv(x) * scale[:, None, None] + bias[:, None, None] + residual
    if relu:
        assert (fast - plain.relu()).abs().max() < 0.1
        plain = plain * (fast > 0)  # Rounding flips a few signs, each with its whole gradient.
    assert_same(fast, plain, [x, conv.weight, scale, bias, residual], 1e-2 if narrow else 1e-5)


@pytest.mark.parametrize('groups', [1, 4, 12])
@pytest.mark.parametrize('shape', [(3, 12, 9, 7), (1, 24, 1, 2)])
@pytest.mark.parametrize('narrow', [False, True])
def test_group_norm_equals_torchs(groups, shape, narrow):
    norm, x = ChannelsLastGroupNorm(groups, shape[1]), leaf(*shape)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    shifted = 2 * x + 1
    plain = F.group_norm(2 * x + 1, groups, norm.weight, norm.bias)
    fast = norm(shifted.bfloat16() if narrow else shifted)
    assert_same(fast, plain, [x, *norm.parameters()], 3e-2 if narrow else 1e-5)


def test_pooling_equals_torchs_and_keeps_only_the_places():
    pool, x, kept = nn.MaxPool2d(3, 2, 1), leaf(2, 5, 9, 12), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t) or t, lambda t: t):
        pooled = lean_max_pool(x, pool)
    assert [tensor.shape for tensor in kept] == [pooled.shape]
    assert_same(pooled, pool(x), [x])


def test_fefes_steps_equal_their_formulas():
    tokens, centre, what = leaf(2, 5, 3, 8), leaf(2, 1, 1, 8), leaf(2, 1, 1, 8)
    base, where = leaf(2, 5, 3, 1), leaf(2, 5, 3, 1)
    tokens.data[0, 0, 0] = centre[0, 0, 0]  # No slope there.
    assert_same(distance(tokens, centre), (tokens - centre).norm(dim=-1), [tokens, centre])
    factors = [tokens, base, where, what]
    assert_same(amplify(*factors), tokens * (base + where * what), factors)
