"""One step and one prediction for each baseline, on the inputs that trip stock models."""

import pytest
import torch

from mmdet_moqt.engine import autocast, build_optim_wrapper
from tests.tiny import scenes
from tests.tiny_baselines import (
    METHODS,
    SAFE_METHODS,
    full_config,
    photo,
    predict,
    small_model,
    total_loss,
)


@pytest.mark.parametrize('method', METHODS)
@pytest.mark.parametrize(
    ('device', 'precision', 'num_classes'),
    [
        ('cpu', 'fp32', 1),
        ('cpu', 'bf16', 2),
        pytest.param('cuda', 'fp32', 1, marks=pytest.mark.cuda),
        pytest.param('cuda', 'bf16', 2, marks=pytest.mark.cuda),
    ],
)
def test_one_step_and_one_prediction(method, device, precision, num_classes):
    model = small_model(method, num_classes=num_classes).to(device)
    before = [parameter.clone() for parameter in model.parameters()]
    optimizer = build_optim_wrapper(model, full_config(method).optim_wrapper, precision)
    losses = model.train_step(scenes(2, 96, num_classes), optimizer)
    assert losses['loss'].isfinite() and not optimizer.skipped
    assert not all(map(torch.equal, before, model.parameters()))

    with autocast(precision, device):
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
    model = small_model(method)
    with torch.no_grad():
        usual = total_loss(model, scenes(2))
    loss = total_loss(model, scenes(2, empty=(0, 1)))
    loss.backward()
    assert loss < 2 * usual
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    assert not [name for name, p in trainable.items() if p.grad is None or p.grad.isnan().any()]


@pytest.mark.parametrize('method', SAFE_METHODS)
def test_a_result_does_not_depend_on_the_other_images(method):
    model = small_model(method)
    (alone,) = predict(model, photo((40, 64), (80, 128)))
    batched, _ = predict(model, photo((40, 64), (80, 128)), photo((128, 96), (128, 96), seed=1))
    assert len(alone)
    assert torch.equal(alone.masks, batched.masks) and torch.equal(alone.scores, batched.scores)


@pytest.mark.parametrize('method', SAFE_METHODS)
def test_padding_from_the_pipeline_is_cropped(method):
    model = small_model(method)
    model.data_preprocessor.mean.zero_()  # Black pixels then equal the preprocessor's padding.
    (plain,) = predict(model, photo((40, 64), (80, 128)))
    (padded,) = predict(model, photo((40, 64), (80, 128), padded_to=(64, 64)))
    assert plain.masks.any() and torch.equal(plain.masks, padded.masks)
