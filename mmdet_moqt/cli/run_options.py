"""The options that `train` and `test` share."""

import argparse
import os
from collections.abc import Sequence

from mmengine.config import Config

from ..engine import load_config
from .options import add_config_options, add_precision_option


def add_run_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config', help='a config file, or the name of a bundled one')
    parser.add_argument('--work-dir', metavar='DIR', help='default: work_dirs/<config name>')
    add_config_options(parser)
    add_precision_option(parser)
    parser.add_argument('--launcher', choices=('none', 'pytorch', 'slurm', 'mpi'), default='none')
    parser.add_argument('--local_rank', '--local-rank', type=int, default=0, help=argparse.SUPPRESS)


def config_from(args: argparse.Namespace, classes: Sequence[str] | None = None) -> Config:
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    cfg = load_config(args.config, args.data, args.cfg_options, classes)
    cfg.launcher = args.launcher
    cfg.work_dir = args.work_dir or cfg.work_dir
    if args.precision:
        cfg.precision = args.precision
    return cfg
