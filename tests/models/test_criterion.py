import pytest
import torch
import torch.nn.functional as F
from mmdet.models.task_modules import HungarianAssigner
from mmengine.structures import InstanceData
from scipy.ndimage import maximum_filter, minimum_filter
from torchvision.ops import sigmoid_focal_loss

from mmdet_moqt.models.losses.criterion import mask_targets
from mmdet_moqt.models.queries import QueryPredictions
from tests.tiny import scenes, tiny_model

LAYERS = 3


def setting(options=None, num_queries=5, empty=(1,)):
    """A criterion, random predictions for two classes, and three samples."""
    model = tiny_model({'model.head.num_classes': 2, **(options or {})})
    batch = model.data_preprocessor(scenes(3, num_classes=2, seed=1, empty=empty), True)
    predictions = QueryPredictions(
        torch.randn(LAYERS, 3, num_queries, 3),
        torch.randn(LAYERS, 3, num_queries, 8),
        torch.randn(3, 8, 16, 16),
    )
    return model.head.criterion, predictions, batch['data_samples']


def test_targets_are_area_averages_on_the_padded_grid():
    *_, samples = setting()
    for sample in samples:
        bitmaps = torch.from_numpy(sample.gt_instances.masks.masks)
        canvas = torch.zeros(len(bitmaps), 64, 64)
        canvas[:, : bitmaps.shape[1], : bitmaps.shape[2]] = bitmaps
        expected = canvas.view(-1, 16, 4, 16, 4).mean((2, 4)).flatten(1)
        assert torch.equal(mask_targets(sample, (16, 16), torch.device('cpu')).masks, expected)


@pytest.mark.parametrize('num_queries', [5, 1])
def test_matching_equals_hungarian_assigner(num_queries):
    criterion, predictions, samples = setting(num_queries=num_queries)
    masks = torch.stack([predictions.mask_logits(layer) for layer in range(LAYERS)]).flatten(3)
    targets = [mask_targets(sample, (16, 16), masks.device) for sample in samples]
    assert max(map(len, targets)) > 1
    queries = [
        InstanceData(
            scores=predictions.class_logits[:, i].flatten(0, 1), masks=masks[:, i].flatten(0, 1)
        )
        for i in range(3)
    ]
    matches = criterion.assigner.assign_layers(queries, targets, LAYERS)
    for image, (rows, columns) in enumerate(matches):
        found = torch.zeros(LAYERS * num_queries, dtype=torch.long).index_put_((rows,), columns + 1)
        for layer, layer_found in enumerate(found.chunk(LAYERS)):
            alone = InstanceData(
                scores=predictions.class_logits[layer, image], masks=masks[layer, image]
            )
            expected = HungarianAssigner.assign(criterion.assigner, alone, targets[image])
            assert torch.equal(layer_found, expected.gt_inds)


@pytest.mark.parametrize('assigner', ['LayerwiseHungarianAssigner', 'HungarianAssigner'])
@pytest.mark.parametrize('mask_loss', ['FocalLoss', 'CrossEntropyLoss'])
@pytest.mark.parametrize('boundary', [0, 4])
def test_the_loss_equals_a_plain_sum_over_layers(assigner, mask_loss, boundary):
    criterion, predictions, samples = setting(
        {
            'model.train_cfg.assigner.type': assigner,
            'model.head.loss_mask.type': mask_loss,
            'model.head.boundary_weight': boundary,
        }
    )
    targets = [mask_targets(sample, (16, 16), torch.device('cpu')) for sample in samples]
    count = sum(map(len, targets))
    expected = dict.fromkeys(['loss_cls', 'loss_mask', 'loss_dice'], 0)
    for layer, class_logits in enumerate(predictions.class_logits):
        labels = torch.full((3, 5), 2)
        for image, logits in enumerate(predictions.mask_logits(layer).flatten(2)):
            queries = InstanceData(scores=class_logits[image], masks=logits)
            assigned = criterion.assigner.assign(queries, targets[image]).gt_inds
            for query in assigned.nonzero()[:, 0]:
                labels[image, query] = targets[image].labels[assigned[query] - 1]
                x, t = logits[query], targets[image].masks[assigned[query] - 1]
                focal = mask_loss == 'FocalLoss'
                pixel_loss = sigmoid_focal_loss if focal else F.binary_cross_entropy_with_logits
                dice = 1 - (2 * (x.sigmoid() * t).sum() + 1) / (x.sigmoid().sum() + t.sum() + 1)
                near = [f(t.view(16, 16), 3) for f in (maximum_filter, minimum_filter)]
                weights = 1 + boundary * torch.tensor(near[0] - near[1]).flatten()
                per_pixel = pixel_loss(x, t, reduction='none')
                expected['loss_mask'] += 20 * (weights * per_pixel).mean() / count
                expected['loss_dice'] += dice / count
        expected['loss_cls'] += F.cross_entropy(class_logits.mT, labels, torch.tensor([1, 1, 0.1]))
    torch.testing.assert_close(criterion(predictions, samples), expected, atol=1e-4, rtol=1e-4)


def test_the_boundary_weight_takes_a_batch_without_instances():
    criterion, *batch = setting({'model.head.boundary_weight': 4}, empty=(0, 1, 2))
    assert criterion(*batch)['loss_mask'] == 0


def test_diverged_predictions_give_a_nan_loss_and_no_crash():
    criterion, predictions, samples = setting()
    predictions.pixels[0] = torch.nan
    assert criterion(predictions, samples)['loss_mask'].isnan()
