import pytest
import torch
import torch.nn.functional as F

from mmdet_moqt.errors import UserError
from mmdet_moqt.models.postprocess import to_instances
from mmdet_moqt.models.queries import QueryPredictions
from mmdet_moqt.models.second_look import CLOSE_STRIDE, SecondLook
from tests.tiny import scenes, tiny_model

SIZE, PADDED = (150, 250), (160, 256)


class Oracle:
    """Each of three queries finds the pixels of one colour channel, as stride 4 allows."""

    def __init__(self, class_logits=(4.0, 3.0, 2.0)):
        self.class_logits, self.batches = torch.tensor(class_logits), []

    def __call__(self, images, sizes):
        self.batches.append(images)
        classes = torch.stack([self.class_logits, torch.zeros(3)], 1).expand(1, len(images), 3, 2)
        embeddings = 20 * torch.eye(3).expand(1, len(images), 3, 3)
        return QueryPredictions(classes, embeddings, F.avg_pool2d(images, 4) - 0.5)


def combs(*corners):
    """An image with a 21 px comb at each corner, whose 3 px teeth are too fine for stride 4."""
    image = torch.zeros(3, *PADDED)
    for plane, (top, left) in zip(image, corners, strict=False):
        plane[top : top + 12, left : left + 21] = 1
        plane[top : top + 21, left : left + 21] += torch.arange(21) // 3 % 2 == 0
    return image.clamp(max=1)


def masks_after(look, image, network=None, closer=None):
    network = network or Oracle()
    first = network(image[None], [SIZE])
    class_logits, logits, stride = first.class_logits[0, 0], first.mask_logits()[0], 4
    if look:
        logits = look(closer or network, image, SIZE, class_logits, logits)
        stride = CLOSE_STRIDE
    return to_instances(class_logits, logits, SIZE, SIZE, stride=stride).masks


def ious(masks, image):
    truth = image[:, : SIZE[0], : SIZE[1]] > 0
    return (masks & truth).sum((1, 2)) / (masks | truth).sum((1, 2))


def test_small_instances_get_sharper_masks_in_the_right_place():
    image = combs((0, 0), (61, 103), (129, 229))
    assert ious(masks_after(None, image), image).max() < 0.87
    assert ious(masks_after(SecondLook(), image), image).min() > 0.95


def test_only_small_confident_instances_cost_a_crop():
    image, network = combs((20, 20), (90, 200)), Oracle((-4.0, 3.0, 2.0))
    image[2, 10:140, 60:190] = 1
    masks_after(SecondLook(scale=0.5), image, network)
    (crop,) = network.batches[1]
    assert crop.shape == (3, 128, 128) and crop[1].sum() > 3 * image[1].sum()

    image[1] = 0
    network.batches.clear()
    masks_after(SecondLook(), image, network)
    assert len(network.batches) == 1


def test_the_best_instances_get_the_crops():
    image = combs((0, 0), (61, 103), (129, 229))
    assert (ious(masks_after(SecondLook(max_crops=2), image), image) > 0.95).tolist() == [1, 1, 0]


def test_a_look_that_finds_something_else_changes_nothing():
    image = combs((0, 0), (61, 103), (129, 229))
    unlooked = masks_after(SecondLook(min_score=2), image)
    confused = masks_after(SecondLook(), image, closer=lambda x, sizes: Oracle()(1 - x, sizes))
    assert torch.equal(confused, unlooked)


def test_a_batch_gives_each_image_its_own_result():
    look = {'min_score': 0, 'window_range': (0.25, 2)}
    model, batch = tiny_model({'model.second_look': look}).eval(), scenes(2, size=70)
    together = [sample.pred_instances for sample in model.test_step(batch)]
    (alone,) = model.test_step({key: values[1:] for key, values in scenes(2, size=70).items()})
    torch.testing.assert_close(alone.pred_instances.scores, together[1].scores, atol=1e-3, rtol=0)
    model.second_look = None
    (once,) = model.test_step(scenes(1, size=70))
    assert not torch.equal(once.pred_instances.masks, together[0].masks)


@pytest.mark.parametrize(
    'arguments',
    [
        {'scale': 0},
        {'scale': 448},
        {'max_crops': 0},
        {'max_crops': 2.0},
        {'min_score': None},
        {'margin': -1},
        {'window_range': 0.5},
        {'window_range': (0.8, 0.2)},
    ],
)
def test_bad_settings_are_refused(arguments):
    with pytest.raises(UserError, match='second_look needs'):
        SecondLook(**arguments)
