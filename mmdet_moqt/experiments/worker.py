"""What runs inside a job: `train FOLDER TRIAL`, or `costs FOLDER`."""

import sys
import traceback
from typing import Any

import torch
from mmengine.device import get_device

from ..engine import MoQTRunner, load_config
from ..engine.work_dir import describe_machine, set_resume
from ..errors import UserError
from ..evaluation import InstanceMetric
from .folder import COSTS, RESULT, Study, write_stored
from .identity import code_digest

_PREDICTIONS = 'predictions'


def train_trial(study: Study, trial: str) -> None:
    """Train or resume one trial, and leave its `result.json`."""
    if study.result(trial):
        return
    code, work_dir = code_digest(), study.work_dir(trial)
    cfg = load_config(study.config(trial))
    cfg.work_dir = str(work_dir)
    set_resume(cfg, 'auto')
    runner = MoQTRunner.from_cfg(cfg, training=True)
    # Set on the metrics, not in the config, so that checkpoints name no path of this folder.
    for loop in filter(None, (runner.val_loop, runner.test_loop)):
        for metric in loop.evaluator.metrics:
            if isinstance(metric, InstanceMetric):
                metric.outfile_prefix = str(work_dir / _PREDICTIONS)
    runner.train()
    loop, loader = runner.train_loop, runner.train_dataloader
    result = {
        'metrics': runner.metrics,
        'seconds': loop.seconds,
        'iterations': loop.iter,
        'epochs': loop.iter * cfg.train_dataloader.batch_size / len(loader.dataset),
        'hardware': _hardware(),
        'precision': runner.precision,
        'code': code,
        'resampled': {},
    }
    write_stored(result, work_dir / RESULT)


def measure_costs(study: Study) -> None:
    """Measure every row's model in one go, so that their latencies can be compared."""
    from .benchmark import model_costs

    models: dict[str, Any] = {}
    for trial in dict.fromkeys(row.first_trial for row in study.rows if row.trials):
        try:
            models[trial] = model_costs(load_config(study.config(trial)))
        except Exception:  # One model that cannot be measured must not cost the others theirs.
            traceback.print_exc()
    write_stored({'hardware': _hardware(), 'models': models}, study.folder / COSTS)


def _hardware() -> str:
    machine = describe_machine(torch.device(get_device()))
    threads = machine['threads']
    on_cpu = f'a CPU with {threads} thread{"s" * (threads > 1)}'
    return on_cpu if machine['device'] == 'cpu' else machine['device']


def main(task: str, folder: str, *arguments: str) -> int:
    tasks: dict[str, Any] = {'train': train_trial, 'costs': measure_costs}
    try:
        tasks[task](Study.open(folder), *arguments)
    except UserError as error:
        print(f'error: {error}', file=sys.stderr)
        return 1
    return 0


if __name__ == '__main__':
    sys.exit(main(*sys.argv[1:]))
