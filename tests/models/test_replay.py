import copy
import weakref

import pytest
import torch
from mmengine.config import Config
from torch import nn

from mmdet_moqt.engine import autocast
from mmdet_moqt.models.replay import Snapshot, is_replayable, network_layers
from mmdet_moqt.upstream.config_bases import config_dir
from tests.tiny import TINY_PLUS_OPTIONS, scenes, tiny_model

SWIN = {
    '_delete_': True,
    'type': 'TimmBackbone',
    'model_name': 'swin_tiny_patch4_window7_224',
    'pretrained': False,
    'embed_dim': 16,
    'depths': (2, 2, 2, 2),
    'num_heads': (1, 1, 2, 2),
    'drop_path_rate': 0.3,
    'out_norm': True,
}
NETWORKS = {
    'resnet': {},
    'no FEFE': {'model.backbone.crm': False, 'model.backbone.cem': False},
    'fast': {'model.backbone.contour_scale': 0.5, 'model.backbone.contour_grad': False},
    'other gates': {'model.head.top_k': 1, 'model.head.attend_experts': True},
    'vit': TINY_PLUS_OPTIONS,
    'swin': {'model.backbone.backbone': SWIN},
}


class UsersLayer(nn.Linear):
    pass


def add_hook(model):
    model.neck.register_forward_hook(lambda *_: None)


def patch_method(model):
    model.extract_feat = model.extract_feat


def swap_layer(model):
    model.head.classifier = UsersLayer(16, 2).to(model.head.norm.weight.device)


def scale_weight(model):
    with torch.no_grad():
        model.backbone.backbone.model.conv1.weight.mul_(-2)


def swap_like_ema(model):
    model.backbone.backbone.model.conv1.weight.data.mul_(-2)
    model.backbone.eval()


def move_weight(model):
    model.head.classifier.weight.data = -model.head.classifier.weight.data


def set_attribute(model):
    model.head.attend_experts = True


USERS_CODE = [add_hook, patch_method, swap_layer]
CHANGES = [*USERS_CODE, scale_weight, swap_like_ema, move_weight, set_attribute]


def replayable(model):
    return all(map(is_replayable, network_layers(model)))


@pytest.mark.parametrize('network', NETWORKS)
def test_bundled_networks_are_replayable_and_a_pass_changes_nothing(network):
    model = tiny_model(NETWORKS[network]).eval()
    assert replayable(model)
    snapshot = Snapshot(model, learning=False)
    model.test_step(scenes(1))
    assert snapshot.holds(model)


@pytest.mark.parametrize('change', CHANGES)
def test_a_snapshot_notices_a_change(change):
    model = tiny_model().eval()
    model.test_step(scenes(1))
    snapshot = Snapshot(model, learning=False)
    change(model)
    assert not snapshot.holds(model)
    assert replayable(model) == (change not in USERS_CODE)


def test_in_training_a_step_is_no_change_but_freezing_is():
    model = tiny_model()
    snapshot = Snapshot(model, learning=True)
    scale_weight(model)
    assert snapshot.holds(model)
    model.neck.requires_grad_(False)
    assert not snapshot.holds(model)


def test_checkpointing_and_the_deformable_neck_are_not_replayed():
    stock = config_dir('mmdet') / 'mask2former' / 'mask2former_r50_8xb2-lsj-50e_coco.py'
    neck = {**Config.fromfile(stock).model.panoptic_head.pixel_decoder, '_delete_': True}
    assert not replayable(tiny_model({'model.head.embed_dims': 256, 'model.neck': neck}))
    assert not replayable(tiny_model({'model.backbone.backbone.with_cp': True}))


def test_a_snapshot_does_not_keep_a_deleted_model_alive():
    model = tiny_model()
    model.replayer._snapshot = Snapshot(model, learning=True)
    weight = weakref.ref(model.head.norm.weight)
    del model
    assert weight() is None


def twins(options=None):
    """The same model on a GPU with graphs and without."""
    model = tiny_model(options).cuda()
    with torch.no_grad():
        for weight in model.parameters():  # Zeroed layers would hide what comes before them.
            weight.add_(0.02 * torch.randn_like(weight))
    plain = copy.deepcopy(model)
    plain.cuda_graphs = False
    return model, plain


def loss_of(model, seed, precision='fp32', size=(96, 64)):
    torch.manual_seed(seed)
    with autocast(precision, 'cuda'):
        batch = model.data_preprocessor(scenes(2, size, seed=seed), True)
        return sum(model(**batch, mode='loss').values())


def assert_same_gradients(model, plain, tolerance=1e-3):
    ours, expected = (
        torch.cat([p.grad.flatten() for p in each.parameters() if p.requires_grad])
        for each in (model, plain)
    )
    assert (ours - expected).norm() < tolerance * expected.norm()


@pytest.mark.cuda
@pytest.mark.parametrize('precision', ['fp32', 'bf16'])
@pytest.mark.parametrize('network', NETWORKS)
def test_replayed_steps_accumulate_the_plain_gradients_as_the_weights_move(network, precision):
    model, plain = twins(NETWORKS[network])
    for step in range(4):
        for seed in (2 * step, 2 * step + 1):
            losses = [loss_of(each, seed, precision) for each in (model, plain)]
            torch.testing.assert_close(*losses, rtol=1e-3, atol=0)
            sum(losses).backward()
        assert_same_gradients(model, plain, 1e-3 if precision == 'fp32' else 3e-2)
        with torch.no_grad():
            for weight in plain.parameters():
                weight.mul_(0.9)
        model.load_state_dict(plain.state_dict())
        model.zero_grad(), plain.zero_grad()
    assert len(model.replayer.recordings) == 1


@pytest.mark.cuda
def test_two_forward_passes_may_share_a_backward_pass_but_not_the_reverse():
    model, plain = twins()
    for step in range(3):
        for each in (model, plain):
            (loss_of(each, 2 * step) + loss_of(each, 2 * step + 1)).backward()
    assert_same_gradients(model, plain)
    loss = loss_of(model, 0)
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match='cuda_graphs=False'):
        loss.backward()


@pytest.mark.cuda
def test_a_model_that_ddp_wraps_is_replayed(tmp_path):
    model, plain = twins()
    torch.distributed.init_process_group('nccl', f'file://{tmp_path}/store', world_size=1, rank=0)
    try:
        wrapped = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False)
        wrapped.data_preprocessor = model.data_preprocessor
        for seed in range(5):
            for each in (wrapped, plain):
                each.zero_grad()
                loss_of(each, seed).backward()
    finally:
        torch.distributed.destroy_process_group()
    assert model.replayer.recordings
    assert_same_gradients(model, plain)


@pytest.mark.cuda
def test_training_on_several_sizes_gives_up_its_graph():
    model = tiny_model().cuda()
    for size, graphs in [(64, 0), (64, 0), (64, 1), (96, 0), (64, 0)]:
        loss_of(model, 0, size=size).backward()
        assert len(model.replayer.recordings) == graphs


@pytest.mark.cuda
def test_validating_between_steps_takes_no_more_memory_each_time():
    model, held = tiny_model().cuda(), []
    for _ in range(4):
        for seed in range(4):
            loss_of(model.train(), seed).backward()
        assert model.replayer.recordings
        model.eval()
        for seed in range(4):
            outputs_of(model, 64, seed)
        torch.cuda.empty_cache()
        held.append(torch.cuda.memory_reserved())
    assert model.replayer.recordings and held[3] <= held[1]


@torch.no_grad()
def outputs_of(model, size, seed):
    return model(**model.data_preprocessor(scenes(1, size, seed=seed)), mode='tensor')


@pytest.mark.cuda
@pytest.mark.parametrize('network', NETWORKS)
def test_one_graph_serves_each_padded_shape_and_results_outlive_the_next_pass(network):
    model, plain = (each.eval() for each in twins(NETWORKS[network]))
    sizes = [size for extra in range(5) for size in ((96, 50 + extra), (60 - extra, 128))]
    found, expected = (
        [outputs_of(each, size, seed) for seed, size in enumerate(sizes)] for each in (model, plain)
    )
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert len(model.replayer.recordings) == 2
    assert not copy.deepcopy(model).replayer.recordings


@pytest.mark.cuda
@pytest.mark.parametrize('change', CHANGES)
def test_predictions_follow_a_change_made_after_recording(change):
    model, plain = (each.eval() for each in twins())
    for seed in range(4):
        outputs_of(model, 64, seed)
    assert model.replayer.recordings
    for each in (model, plain):
        torch.manual_seed(0)
        change(each)
    for seed in range(4):
        torch.testing.assert_close(
            outputs_of(model, 64, seed), outputs_of(plain, 64, seed), atol=1e-3, rtol=1e-3
        )
    assert bool(model.replayer.recordings) == (change not in USERS_CODE)
