import copy

import pytest
import timm
import torch
from safetensors.torch import save_file

from mmdet_moqt.errors import UserError
from mmdet_moqt.models import TimmBackbone

SMALL = dict(layers=(2, 1, 1, 1), channels=(8, 8, 16, 16))


def backbone_with_statistics(name, **kwargs):
    backbone = TimmBackbone(name, pretrained=False, **{**SMALL, **kwargs})
    for norm in backbone._batch_norms():
        for tensor in (norm.weight, norm.running_var):
            tensor.data.uniform_(0.5, 1.5)
        for tensor in (norm.bias, norm.running_mean):
            tensor.data.normal_(std=0.2)
    return backbone


def plain(backbone, images):
    return backbone.model.forward_intermediates(
        images, indices=[1, 2, 3, 4], intermediates_only=True
    )


@pytest.mark.parametrize('name', ['resnet18', 'resnet50', 'resnext50_32x4d'])
@pytest.mark.parametrize('with_cp', [False, True])
def test_folding_gives_timms_values_and_gradients(name, with_cp):
    backbone = backbone_with_statistics(name, with_cp=with_cp, channels=(16, 16, 16, 32))
    images = torch.randn(2, 3, 64, 32)
    assert backbone.folded
    weights = [p for p in backbone.parameters() if p.requires_grad]
    results = []
    for maps in (backbone(images), plain(backbone, images)):
        loss = sum(x.square().mean() for x in maps)
        results.append([*maps, *torch.autograd.grad(loss, weights)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize('name', ['resnet18', 'resnet50'])
@pytest.mark.parametrize('batch', [1, 2])
def test_bf16_trains_on_maps_of_one_pixel(name, batch):
    backbone, images = backbone_with_statistics(name), torch.randn(batch, 3, 32, 32)
    with torch.autocast('cpu', torch.bfloat16):
        rough = backbone(images)[-1]
    exact, weight = plain(backbone, images)[-1], backbone.model.layer4[0].conv1.weight
    found, expected = (torch.autograd.grad(x.square().sum(), weight)[0] for x in (rough, exact))
    assert (found - expected).norm() < 0.2 * expected.norm()


@pytest.mark.parametrize('name', ['resnet18', 'resnet50'])
@torch.no_grad()
def test_fused_prediction_gives_timms_values_at_each_size_and_precision(name):
    backbone = backbone_with_statistics(name, channels=(128, 8, 16, 16)).eval()
    for shape in [(2, 3, 136, 128), (3, 3, 32, 32)]:  # The first is large enough for Winograd.
        images = torch.randn(shape)
        expected = plain(backbone, images)
        torch.testing.assert_close(list(backbone(images)), expected, atol=1e-4, rtol=1e-3)
        with torch.autocast('cpu', torch.bfloat16):
            for rough, exact in zip(backbone(images), expected, strict=True):
                assert rough.dtype == torch.bfloat16
                assert (rough - exact).norm() < 0.03 * exact.norm()


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason='needs oneDNN')
@torch.no_grad()
def test_1x1_weights_stay_packed_only_while_images_keep_one_size():
    backbone = backbone_with_statistics('resnet18').eval()
    for width, packed in [(32, True), (32, True), (64, False), (32, False)]:
        images = torch.randn(1, 3, 32, width)
        maps = list(backbone(images))
        torch.testing.assert_close(maps, plain(backbone, images), atol=1e-4, rtol=1e-3)
        for (conv, _), (_, weight, _) in backbone.folded._ready.items():
            assert weight.is_mkldnn == (packed or conv.kernel_size != (1, 1))


@torch.no_grad()
def test_kept_weights_follow_loading_ema_swaps_and_copies():
    backbone, images = backbone_with_statistics('resnet18').eval(), torch.randn(1, 3, 32, 32)

    def assert_current(model):
        torch.testing.assert_close(list(model(images)), plain(model, images), atol=1e-4, rtol=1e-3)

    assert_current(backbone)
    backbone.load_state_dict(backbone_with_statistics('resnet18').state_dict())
    assert_current(backbone)
    backbone.model.conv1.weight.data.mul_(2)
    assert_current(backbone.eval())
    twin = copy.deepcopy(backbone)
    twin.model.conv1.weight.mul_(2)
    assert_current(twin)


def test_resnets_with_other_layers_are_not_folded():
    backbone = TimmBackbone('seresnet18', pretrained=False, **SMALL)
    assert backbone.folded is None
    assert [x.shape[-1] for x in backbone(torch.randn(1, 3, 64, 64))] == [16, 8, 4, 2]


@pytest.mark.skipif(
    not hasattr(timm.models.Xception, 'forward_intermediates'), reason='needs a newer timm'
)
@torch.no_grad()
def test_maps_of_unpadded_convolutions_still_cover_the_image():
    maps = TimmBackbone('legacy_xception', pretrained=False)(torch.randn(1, 3, 64, 96))
    assert [x.shape[2:] for x in maps] == [(16, 24), (8, 12), (4, 6), (2, 3)]


@pytest.mark.parametrize('suffix', ['pth', 'safetensors'])
def test_weights_come_from_a_named_file(tmp_path, suffix):
    weights, file = timm.create_model('resnet18', **SMALL).state_dict(), tmp_path / f'w.{suffix}'
    (torch.save if suffix == 'pth' else save_file)(weights, file)
    backbone = TimmBackbone('resnet18', pretrained=str(file), **SMALL)
    backbone.init_weights()
    assert all(torch.equal(x, weights[key]) for key, x in backbone.model.state_dict().items())


@pytest.mark.parametrize(
    ('fault', 'message'),
    [
        ('absent', 'do not exist'),
        ('truncated', 'Cannot load'),
        ('partial', 'tensors are missing'),
        ('wider', 'size mismatch'),
    ],
)
def test_weights_that_fail_to_load_are_an_error(tmp_path, fault, message):
    sizes = {**SMALL, 'channels': (8, 8, 16, 32)} if fault == 'wider' else SMALL
    weights, file = timm.create_model('resnet18', **sizes).state_dict(), tmp_path / 'w.pth'
    if fault == 'partial':
        del weights['layer3.0.conv1.weight']
    if fault != 'absent':
        torch.save(weights, file)
    if fault == 'truncated':
        file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(UserError, match=message):
        TimmBackbone('resnet18', pretrained=str(file), **SMALL).init_weights()


def test_a_failed_download_is_an_error(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError('no route')

    monkeypatch.setattr('timm.models._builder.load_state_dict_from_hf', offline)
    with pytest.raises(UserError, match=r'timm/resnet18\.a1_in1k.*no route'):
        TimmBackbone('resnet18.a1_in1k', **SMALL).init_weights()


@pytest.mark.parametrize('name', ['resnet51x', 'resnet18.no_such_tag', 'hf-hub:timm/resnet18'])
def test_unknown_names_are_refused(name):
    with pytest.raises(UserError, match='timm has no model'):
        TimmBackbone(name)
