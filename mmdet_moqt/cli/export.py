import argparse
import os

from ..apis.export import CHECK_SIZES, export_model


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', help='a .pth or .safetensors file')
    parser.add_argument('--out', required=True, metavar='FILE', help='a .onnx or .safetensors file')


def run(args: argparse.Namespace) -> None:
    difference = export_model(args.checkpoint, args.out)
    if difference is not None:
        print(
            f'Checked against PyTorch at {len(CHECK_SIZES)} sizes: scores differ by at most '
            f'{difference.score:.1e}, and masks on at most {difference.mask:.4%} of their pixels.'
        )
    print(f'Wrote {args.out} ({os.path.getsize(args.out) / 1e6:.1f} MB).')
