"""Which floating-point type a device computes in."""

from contextlib import AbstractContextManager, nullcontext

import torch

from ..errors import UserError

DTYPES = {'fp32': torch.float32, 'bf16': torch.bfloat16, 'fp16': torch.float16}


def resolve_precision(precision: str | None, device: torch.device | str) -> str:
    """Turn 'auto' (or None) into the fastest of 'fp32', 'bf16' and 'fp16' on `device`."""
    device = torch.device(device)
    if precision in (None, 'auto'):
        return _native_precision(device)
    if precision not in DTYPES:
        raise UserError(f'precision must be auto, fp32, bf16 or fp16, not {precision!r}.')
    if precision == 'fp16' and device.type == 'cpu' and torch.__version__ < '2.3':
        raise UserError('fp16 on a CPU needs torch 2.3 or later. Use bf16 or fp32.')
    return precision


def autocast(precision: str | None, device: torch.device | str) -> AbstractContextManager:
    """The context to run a forward pass in."""
    precision = resolve_precision(precision, device)
    if precision == 'fp32':
        return nullcontext()
    return torch.autocast(torch.device(device).type, DTYPES[precision])


def _native_precision(device: torch.device) -> str:
    # torch's own `is_bf16_supported` checks count emulation, which is slower than fp32.
    if device.type == 'cuda':
        if torch.version.hip:
            return 'fp16'
        major = torch.cuda.get_device_capability(device)[0]
        return 'bf16' if major >= 8 else 'fp16' if major == 7 else 'fp32'
    if device.type == 'cpu' and torch.backends.mkldnn.is_available():
        has_bf16 = getattr(torch.cpu, '_is_avx512_bf16_supported', None)
        if has_bf16 and has_bf16():
            return 'bf16'
    return 'fp32'
