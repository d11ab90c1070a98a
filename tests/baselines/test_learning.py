"""Each baseline learns a few synthetic images by heart, through `moqt train`."""

import json
import shutil

import pytest

from mmdet_moqt.data.configure import model_parts
from mmdet_moqt.data.synthetic import write_synthetic_set
from tests.tiny_baselines import METHODS, TINY_BACKBONE, small_config
from tests.tiny_runs import train

SIZE = 96


@pytest.fixture(scope='module')
def three_images(tmp_path_factory):
    """`val` is a copy of `train`, so that a run can stop once it knows its training images."""
    root = write_synthetic_set(tmp_path_factory.mktemp('by_heart'), {'train': 3}, SIZE, seed=1)
    shutil.copytree(root / 'train', root / 'val')
    shutil.copy(root / 'train.json', root / 'val.json')
    return root


@pytest.mark.slow
@pytest.mark.parametrize('method', METHODS)
def test_learns_its_training_images(method, three_images, tmp_path):
    backbone = {**TINY_BACKBONE, 'channels': (16, 32, 32, 32)}
    cfg = small_config(method, SIZE, backbone, ratio_range=(1, 1))
    for part in model_parts(cfg.model):
        part.update({key: 0.0 for key in ('dropout', 'ffn_drop') if key in part})
    pipeline = cfg.train_dataloader.dataset.pipeline
    pipeline[:] = [step for step in pipeline if step.type != 'RandomFlip']
    cfg.train_dataloader.batch_size = 3
    cfg.train_cfg.update(max_iters=800, val_interval=40)
    cfg.optim_wrapper.optimizer = dict(type='AdamW', lr=1e-3)
    cfg.optim_wrapper.paramwise_cfg = dict(bypass_duplicate=True)
    cfg.param_scheduler = dict(type='FractionalLR', by_epoch=False, decay='cosine', warmup=0.025)
    cfg.precision = 'fp32'
    del cfg.default_hooks.curves, cfg.default_hooks.samples
    cfg.default_hooks.checkpoint.save_best = None
    cfg.custom_hooks = [
        dict(
            type='EarlyStoppingHook',
            monitor='val/coco/segm_mAP_50',
            rule='greater',
            patience=100,
            stopping_threshold=0.6,
        )
    ]
    cfg.dump(tmp_path / 'config.py')

    assert not train(tmp_path / 'config.py', three_images, tmp_path / 'run')
    assert json.loads((tmp_path / 'run' / 'metrics.json').read_text())['val']['AP50'] > 50
