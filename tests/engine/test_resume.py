import json
import random
import shutil
import signal
import sys

import pytest
import torch
from torch.utils.data import DataLoader

from mmdet_moqt.engine import load_checkpoint
from mmdet_moqt.engine.loading import batches_from
from tests.engine.processes import run_processes, with_hooks
from tests.tiny_runs import assert_same_weights, run_arguments

EMA = {'type': 'EMAHook', 'momentum': 0.2}
# Several passes over the data, with saves and validations that fall inside an accumulated step.
OPTIONS = {
    'train_cfg.max_iters': 12,
    'train_cfg.val_interval': 7,
    'optim_wrapper.accumulative_counts': 2,
    'param_scheduler.warmup': 0.2,
    'default_hooks.checkpoint.interval': 3,
    'default_hooks.checkpoint.max_keep_ckpts': 1,
}


@pytest.fixture(scope='module')
def run(config, synthetic_data):
    def run(work_dir, *hooks, workers=0, options=None):
        child = with_hooks(config, work_dir.with_suffix('.py'), EMA, *hooks)
        options = {**OPTIONS, 'train_dataloader.num_workers': workers, **(options or {})}
        arguments = run_arguments(child, synthetic_data, work_dir, '--resume', options=options)
        return run_processes('train', arguments, output=work_dir.with_suffix('.txt'))[0]

    return run


@pytest.fixture(scope='module')
def unbroken(run, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp('unbroken') / 'run'
    assert run(work_dir) == 0
    return work_dir


def assert_same_run(work_dir, unbroken):
    assert_same_weights(work_dir / 'last.pth', unbroken / 'last.pth')
    assert_same_weights(work_dir / 'best.pth', unbroken / 'best.pth')
    assert (work_dir / 'metrics.json').read_text() == (unbroken / 'metrics.json').read_text()


@pytest.mark.parametrize(
    'seed', [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
)
def test_a_killed_run_resumes_to_the_unbroken_weights(run, unbroken, tmp_path, seed):
    rng = random.Random(seed)
    if seed % 2:
        moment = {'iteration': rng.randrange(10), 'delay': rng.uniform(0, 0.03)}
        kill = {'type': 'SignalHook', 'number': int(signal.SIGKILL), **moment}
    else:
        kill = {
            'type': 'KillWhileSavingHook',
            'count': rng.randint(1, 11),
            'renamed': seed % 8 == 6,
        }
    work_dir = tmp_path / 'run'
    assert run(work_dir, kill, workers=rng.choice([0, 0, 1])) == -signal.SIGKILL
    for path in work_dir.glob('*.pth'):
        load_checkpoint(path)
    assert run(work_dir, workers=rng.choice([0, 0, 2])) == 0
    assert_same_run(work_dir, unbroken)


@pytest.mark.parametrize(
    'number', [signal.SIGTERM, pytest.param(signal.SIGINT, marks=pytest.mark.slow)]
)
def test_a_signal_to_all_processes_saves_and_the_moved_run_resumes(run, unbroken, tmp_path, number):
    stop = {'type': 'SignalHook', 'iteration': 0, 'number': int(number), 'group': True}
    assert run(tmp_path / 'run', stop, workers=1) == 128 + number
    moved = shutil.move(tmp_path / 'run', tmp_path / 'moved')
    assert run(moved) == 0
    assert 'Resumed at iteration 2' in (tmp_path / 'moved.txt').read_text()
    assert_same_run(moved, unbroken)


@pytest.mark.slow
@pytest.mark.skipif(torch.__version__ < '2.3', reason='no fp16 on a CPU')
def test_the_loss_scaler_resumes(run, tmp_path):
    options = {'precision': 'fp16', 'train_cfg.max_iters': 30, 'train_cfg.val_interval': 30}
    assert run(tmp_path / 'whole', options=options) == 0
    stop = {'type': 'SignalHook', 'iteration': 14, 'number': int(signal.SIGTERM)}
    assert run(tmp_path / 'broken', stop, options=options) == 128 + signal.SIGTERM
    assert run(tmp_path / 'broken', options=options) == 0
    assert_same_run(tmp_path / 'broken', tmp_path / 'whole')
    state = load_checkpoint(tmp_path / 'broken' / 'last.pth')['optimizer']
    assert state['loss_scaler']['scale'] < 65536
    assert state['state'][0]['step'] > 0


def test_a_failed_write_leaves_the_last_good_checkpoint(run, tmp_path):
    work_dir = tmp_path / 'run'
    assert run(work_dir, {'type': 'FullDiskHook', 'iteration': 4}) == 1
    message = (tmp_path / 'run.txt').read_text().splitlines()[-1]
    assert message.startswith('error: Cannot write') and 'previous file is intact' in message
    assert load_checkpoint(work_dir / 'last.pth')['meta']['iter'] == 4
    assert sorted(path.name for path in work_dir.glob('*.pth*')) == ['iter_4.pth', 'last.pth']


def test_resuming_loads_no_earlier_batch():
    loaded = []

    class Noisy(torch.utils.data.Dataset):
        def __len__(self):
            return 7

        def __getitem__(self, index):
            loaded.append(index)
            return index, random.random()

    loader = DataLoader(Noisy(), batch_size=2, collate_fn=list)
    late = next(batches_from(loader, seed=0, start=50_001))
    assert loaded == [2, 3]
    earlier = batches_from(loader, seed=0, start=49_997)
    same_images, *_, same_batch = [next(earlier) for _ in range(5)]
    assert same_batch == late != same_images


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != 'linux', reason='reads /proc')
def test_memory_is_flat_over_1000_iterations(run, tmp_path):
    options = {
        'train_cfg.max_iters': 1000,
        'train_cfg.val_interval': 90,
        'default_hooks.checkpoint.interval': 50,
    }
    assert run(tmp_path / 'run', {'type': 'MemoryHook'}, options=options) == 0
    sizes = json.loads((tmp_path / 'run' / 'memory.json').read_text())
    print('Resident MB:', [round(size / 2**20, 1) for size in sizes])
    assert len(sizes) == 10
    assert sizes[-1] - sizes[1] < 8 * 2**20
