"""Start several ranks on CPUs. MMEngine's launchers all select a CUDA device."""

from typing import Any
from unittest import mock

import torch
from mmengine.dist import init_dist


def init_dist_on_cpu(launcher: str, **dist_cfg: Any) -> None:
    with mock.patch.object(torch.cuda, 'set_device'):
        init_dist(launcher, **{**dist_cfg, 'backend': 'gloo'})
