from mmdet_moqt.experiments.demo import run_demo
from tests.tiny import TINY_OPTIONS


def test_the_demo_scores_and_draws_and_can_be_run_again(tmp_path):
    options = {**TINY_OPTIONS, 'train_cfg.max_iters': 2, 'train_dataloader.batch_size': 2}
    scores, overlays = run_demo(tmp_path, images=20, options=options)
    assert 0 <= scores['AP'] <= scores['AP50'] <= 100
    assert len(list(overlays.glob('*.jpg'))) == 2
    assert run_demo(tmp_path, images=20, options=options) == (scores, overlays)
