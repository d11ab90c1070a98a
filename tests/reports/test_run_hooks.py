import io
import sys

import mmcv

from mmdet_moqt.engine import load_checkpoint
from tests.tiny_runs import train, write_tiny_config


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_resumed_run_on_a_terminal_leaves_bar_curves_and_samples(
    synthetic_data, tmp_path, monkeypatch
):
    terminal = Terminal()
    monkeypatch.setattr(sys, 'stdout', terminal)
    monkeypatch.setattr(sys, 'stderr', terminal)
    config, work_dir = write_tiny_config(tmp_path / 'tiny.py'), tmp_path / 'run'
    for length in (2, 4):
        options = {'train_cfg.max_iters': length, 'default_hooks.logger.interval': 1}
        assert train(config, synthetic_data, work_dir, '--resume', options=options) == 0

    assert 'left, iteration 4' in terminal.getvalue() and 'Iter(train)' not in terminal.getvalue()
    assert 'Iter(train) [4/4]' in max(work_dir.glob('*/*.log')).read_text()
    curves = load_checkpoint(work_dir / 'last.pth')['curves']
    assert [iteration for iteration, _ in curves['loss']] == [1, 2, 3, 4]
    assert [iteration for iteration, _ in curves['val AP']] == [2, 4]
    assert mmcv.imread(work_dir / 'curves.png').std() > 0
    assert len(list((work_dir / 'samples').iterdir())) == 5
