from types import SimpleNamespace

import pytest

from mmdet_moqt.apis import load_predictor
from tests.tiny_runs import train, write_tiny_config


@pytest.fixture(scope='session')
def run(synthetic_data, tmp_path_factory):
    """A tiny MoQT, barely trained: a little longer, and all its masks would be empty."""
    folder = tmp_path_factory.mktemp('run')
    config = write_tiny_config(folder / 'tiny.py')
    options = {'train_cfg.max_iters': 1, 'optim_wrapper.optimizer.lr': 1e-5}
    assert train(config, synthetic_data, folder / 'work', options=options) == 0
    return SimpleNamespace(
        config=folder / 'work' / 'tiny.py',
        checkpoint=folder / 'work' / 'last.pth',
        data=synthetic_data,
        images=sorted((synthetic_data / 'val' / 'images').iterdir()),
    )


@pytest.fixture(scope='session')
def predictor(run):
    return load_predictor(run.checkpoint, 'cpu')
