import gc

import pytest

from tests.engine.processes import LEAN
from tests.tiny_runs import train, write_tiny_config


@pytest.fixture(scope='session')
def config(tmp_path_factory):
    return write_tiny_config(tmp_path_factory.mktemp('config') / 'tiny.py', extra=LEAN)


@pytest.fixture(scope='session')
def finished_run(config, synthetic_data, tmp_path_factory):
    """The work dir of 6 iterations, validated at 3 and 6. Do not write into it."""
    work_dir = tmp_path_factory.mktemp('finished')
    assert train(config, synthetic_data, work_dir, options={'train_cfg.val_interval': 3}) == 0
    return work_dir


@pytest.fixture(scope='module', autouse=True)
def _cheap_collections():
    """MMEngine collects garbage for each data set that it builds."""
    gc.freeze()
    yield
    gc.unfreeze()
