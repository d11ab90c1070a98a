"""One step and one prediction for each baseline, on the inputs that trip stock models."""

import pytest
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample

from mmdet_moqt.data.configure import model_parts, set_class_count
from mmdet_moqt.engine import autocast, build_optim_wrapper
from tests.tiny import scenes
from tests.tiny_baselines import METHODS, SAFE_METHODS, small_config


def build(method, num_classes=1):
    """The model, with thresholds so low that it finds instances untrained."""
    cfg = small_config(method)
    set_class_count(cfg.model, num_classes)
    for part in model_parts(cfg.model.test_cfg):
        part.update({key: 1e-9 for key in ('score_thr', 'filter_thr') if key in part})
        if 'max_per_img' in part:
            part['max_per_img'] = 10
    model = MODELS.build(cfg.model)
    model.init_weights()
    if method == 'solo':  # Its masks start out empty.
        for conv in model.mask_head.conv_mask_list:
            torch.nn.init.zeros_(conv.bias)
    if method == 'queryinst':  # Its boxes start out off the image.
        for head in model.roi_head.bbox_head:
            torch.nn.init.zeros_(head.fc_reg.weight)
    return model, cfg


def photo(input_size, original_size, seed=0, padded_to=None):
    """An image and its sample, as a test pipeline gives them."""
    generator = torch.Generator().manual_seed(seed)
    image = torch.randint(256, (3, *input_size), generator=generator, dtype=torch.uint8)
    scale = (input_size[1] / original_size[1], input_size[0] / original_size[0])
    if padded_to:
        pad = (0, padded_to[1] - input_size[1], 0, padded_to[0] - input_size[0])
        image = torch.nn.functional.pad(image, pad)
    meta = dict(img_shape=tuple(image.shape[1:]), ori_shape=original_size, scale_factor=scale)
    return image, DetDataSample(metainfo=meta)


@torch.no_grad()
def predict(model, *photos):
    images, samples = zip(*photos, strict=True)
    outputs = model.eval().test_step({'inputs': list(images), 'data_samples': list(samples)})
    return [sample.pred_instances for sample in outputs]


def total_loss(model, batch):
    return model.parse_losses(model(**model.data_preprocessor(batch, True), mode='loss'))[0]


@pytest.mark.parametrize('method', METHODS)
@pytest.mark.parametrize(('precision', 'num_classes'), [('fp32', 1), ('bf16', 2)])
def test_one_step_and_one_prediction(method, precision, num_classes):
    model, cfg = build(method, num_classes)
    before = [parameter.clone() for parameter in model.parameters()]
    optimizer = build_optim_wrapper(model, cfg.optim_wrapper, precision)
    losses = model.train_step(scenes(2, num_classes=num_classes), optimizer)
    assert losses['loss'].isfinite() and not optimizer.skipped
    assert not all(map(torch.equal, before, model.parameters()))

    with autocast(precision, 'cpu'):
        (found,) = predict(model, photo((42, 64), (331, 500)))
    assert len(found) and found.masks.shape[1:] == (331, 500)
    assert (found.masks.dtype, found.labels.dtype) == (torch.bool, torch.int64)
    assert found.scores.isfinite().all() and found.labels.max() < num_classes
    if method in SAFE_METHODS:
        assert found.scores.dtype == found.bboxes.dtype == torch.float32
        assert (found.bboxes >= 0).all() and (found.bboxes <= torch.tensor([500, 331] * 2)).all()
        assert (found.bboxes[:, 2:] > found.bboxes[:, :2]).all(1).any()


@pytest.mark.parametrize('method', SAFE_METHODS)
def test_a_batch_without_instances_reaches_every_parameter_and_keeps_the_loss_level(method):
    model, _ = build(method)
    with torch.no_grad():
        usual = total_loss(model, scenes(2))
    loss = total_loss(model, scenes(2, empty=(0, 1)))
    loss.backward()
    assert loss < 2 * usual
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert not [name for name, p in trainable.items() if p.grad is None or p.grad.isnan().any()]


@pytest.mark.parametrize('method', SAFE_METHODS)
def test_a_result_does_not_depend_on_the_other_images(method):
    model, _ = build(method)
    (alone,) = predict(model, photo((40, 64), (80, 128)))
    batched, _ = predict(model, photo((40, 64), (80, 128)), photo((128, 96), (128, 96), seed=1))
    assert len(alone)
    assert torch.equal(alone.masks, batched.masks) and torch.equal(alone.scores, batched.scores)


@pytest.mark.parametrize('method', SAFE_METHODS)
def test_padding_from_the_pipeline_is_cropped(method):
    model, _ = build(method)
    model.data_preprocessor.mean.zero_()  # Black pixels then equal the preprocessor's padding.
    (plain,) = predict(model, photo((40, 64), (80, 128)))
    (padded,) = predict(model, photo((40, 64), (80, 128), padded_to=(64, 64)))
    assert plain.masks.any() and torch.equal(plain.masks, padded.masks)
