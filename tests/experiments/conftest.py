import json
import zlib

import pytest

from mmdet_moqt.cli import run_command
from mmdet_moqt.engine import load_config
from mmdet_moqt.experiments.folder import COSTS, RESULT, Study, write_stored
from mmdet_moqt.experiments.identity import code_digest
from mmdet_moqt.experiments.launch import LocalLauncher
from tests.tiny_runs import write_tiny_config


class Bench:
    """Runs the commands on a tiny config. Jobs leave made-up results and train nothing."""

    def __init__(self, tmp_path, data):
        self.config = write_tiny_config(tmp_path / 'tiny.py')
        self.folder, self.data = tmp_path / 'study', data
        self.trained, self.test_set, self.failing = [], 'val', 'nothing'

    def run(self, command, *arguments):
        self.trained.clear()
        shared = ['--data', self.data, '--work-dir', self.folder]
        return run_command(command, list(map(str, [*arguments, *shared])))

    def sweep(self, *arguments):
        return self.run('sweep', self.config, *arguments)

    def configs(self):
        study = Study.open(self.folder)
        return [load_config(study.config(trial)) for trial in study.trials]

    def launch(self, jobs, ended):
        study = Study.open(self.folder)
        for job in jobs:
            if job.name == 'costs':
                costs = {'parameters': 2e6, 'flops': 3e9, 'latency': 0.004}
                models = dict.fromkeys(study.trials, costs)
                write_stored({'hardware': 'a mock', 'models': models}, study.folder / COSTS)
            elif self.failing not in job.name:
                self.trained.append(job.name)
                write_stored(self.result(job.name), study.work_dir(job.name) / RESULT)
            ended(job, None)

    def result(self, trial):
        ap = zlib.crc32(trial.encode()) % 5000 / 100
        return {
            'metrics': {self.test_set: {'AP': ap, 'AP50': ap + 20, 'AP75': ap / 2}},
            **dict(seconds=90, iterations=6, epochs=1.5, hardware='a mock', precision='fp32'),
            'code': code_digest(),
            'resampled': {self.test_set: {'data': 'same', 'AP': [ap - 1, ap, ap + 1]}},
        }

    def edit(self, name, **changes):
        path = self.folder / name
        path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


@pytest.fixture
def real_bench(tmp_path, synthetic_data):
    return Bench(tmp_path, synthetic_data)


@pytest.fixture
def bench(real_bench, monkeypatch):
    monkeypatch.setattr(LocalLauncher, '__call__', real_bench.launch)
    return real_bench
