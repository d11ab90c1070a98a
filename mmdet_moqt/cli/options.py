"""Options that several commands share."""

import argparse

from mmengine.config import DictAction


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--data', metavar='DIR', help="a data folder to use in the config's place")
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=DictAction,
        metavar='KEY=VALUE',
        help='override config keys, as in model.head.num_queries=20',
    )


def add_precision_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--precision',
        choices=('auto', 'fp32', 'bf16', 'fp16'),
        help="default: the config's; auto is 16-bit only on hardware that runs it natively",
    )
