"""The runner, its loops and hooks, checkpoints and precision."""

from .checkpoint import load_checkpoint, load_model, save_weights
from .checkpoint_hook import AtomicCheckpointHook
from .config import load_config
from .eval_loops import PrecisionTestLoop, PrecisionValLoop
from .muon import MuonAdamW
from .optim import build_optim_wrapper
from .optim_wrapper import GuardedOptimWrapper
from .precision import autocast, resolve_precision
from .progress import ProgressHook
from .runner import MoQTRunner
from .schedule import FractionalLR
from .train_loop import ResumableTrainLoop
from .tta import InstanceTTA

__all__ = [
    'AtomicCheckpointHook',
    'FractionalLR',
    'GuardedOptimWrapper',
    'InstanceTTA',
    'MoQTRunner',
    'MuonAdamW',
    'PrecisionTestLoop',
    'PrecisionValLoop',
    'ProgressHook',
    'ResumableTrainLoop',
    'autocast',
    'build_optim_wrapper',
    'load_checkpoint',
    'load_config',
    'load_model',
    'resolve_precision',
    'save_weights',
]
