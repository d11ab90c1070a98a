"""From nothing to pictures: make data, train, score and draw."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..apis import predict_files
from ..data.synthetic import write_synthetic_set
from ..engine import MoQTRunner, load_config
from ..engine.work_dir import set_resume


def run_demo(
    work_dir: Path, images: int = 600, options: Mapping[str, Any] | None = None
) -> tuple[dict[str, float], Path]:
    """Returns the scores on unseen images, and the folder of their overlays. A rerun resumes."""
    data = write_synthetic_set(work_dir / 'data', {'train': images, 'val': max(images // 10, 1)})
    cfg = load_config('moqt_r18_demo', data, {**(options or {}), 'work_dir': str(work_dir)})
    set_resume(cfg, 'auto')
    runner = MoQTRunner.from_cfg(cfg, training=True)
    runner.train()
    predict_files(work_dir / 'last.pth', data / 'val' / 'images', work_dir / 'predictions')
    return runner.metrics['val'], work_dir / 'predictions' / 'overlays'
