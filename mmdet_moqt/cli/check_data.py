import argparse
from dataclasses import replace
from pathlib import Path

from ..data.audit import audit
from ..data.layouts import find_splits
from ..data.records import EXAMPLES
from ..engine import load_config
from ..reports.contact_sheet import write_contact_sheet
from .prepare_data import add_labelled_on_option


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('data', metavar='DIR', help='a data folder, as --data takes it')
    parser.add_argument(
        '--config',
        default='moqt_r50_cod10k',
        help='gives the number of queries and the augmentation; default: %(default)s',
    )
    parser.add_argument(
        '--out',
        type=Path,
        metavar='FILE',
        help='the contact sheet; default: work_dirs/check_data/<name of DIR>.jpg',
    )
    parser.add_argument('--all', action='store_true', help='list every case of every finding')
    add_labelled_on_option(parser)


def run(args: argparse.Namespace) -> None:
    cfg = load_config(args.config)
    splits = [replace(split, labelled_on=args.labelled_on) for split in find_splits(args.data)]
    limit = None if args.all else EXAMPLES
    result = audit(splits, cfg.model)
    print(*result.lines(limit), sep='\n', flush=True)
    result.findings.raise_problems(limit)
    out = args.out or Path('work_dirs', 'check_data', f'{Path(args.data).resolve().name}.jpg')
    write_contact_sheet(result.sets, cfg, out)
    print(f'The data can be used. Contact sheet: {out}')
