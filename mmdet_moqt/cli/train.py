import argparse

from ..data import hold_out
from ..engine import MoQTRunner
from ..engine.work_dir import set_resume
from ..errors import UserError
from .run_options import add_run_options, config_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='FILE',
        help="continue from FILE or the work dir's last.pth, or start if there is none",
    )
    parser.add_argument(
        '--max-minutes',
        type=float,
        metavar='M',
        help='fit the whole schedule, decay included, into this much training time',
    )
    parser.add_argument(
        '--hold-out',
        type=float,
        metavar='SHARE',
        help='validate on this share of the training set, such as 0.1, and train on the rest',
    )
    parser.add_argument('--amp', action='store_true', help='the same as --precision auto')
    parser.add_argument(
        '--auto-scale-lr', action='store_true', help='scale the learning rate by the total batch'
    )


def run(args: argparse.Namespace) -> None:
    cfg = config_from(args)
    if args.hold_out is not None:
        cfg = hold_out(cfg, args.hold_out)
    if args.amp and not args.precision:
        cfg.precision = 'auto'
    if args.max_minutes is not None:
        cfg.merge_from_dict({'train_cfg.max_minutes': args.max_minutes})
    if args.auto_scale_lr:
        if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
            raise UserError('--auto-scale-lr needs auto_scale_lr.base_batch_size in the config.')
        cfg.auto_scale_lr.enable = True
    if args.resume:
        set_resume(cfg, args.resume)
    MoQTRunner.from_cfg(cfg, training=True).train()
