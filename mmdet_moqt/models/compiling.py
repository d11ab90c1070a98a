"""Training through `torch.compile`."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from .ops.fused_conv import is_traced

Options = dict[str, Any] | None  # `torch.compile`'s arguments, or None for no compiling.


def compile_options(setting: bool | Mapping | None) -> Options:
    if not setting:
        return None
    return {'dynamic': False, **({} if setting is True else setting)}


def compiled(function: Callable, options: Options) -> Callable:
    # Compiled code is cached by function, so only the first call compiles.
    return function if options is None or is_traced() else torch.compile(function, **options)


def allows_replay(options: Options) -> bool:
    """Whether our CUDA graphs can hold what is compiled so."""
    if options is None:
        return True
    has_own_graphs = (
        options.get('mode') in ('reduce-overhead', 'max-autotune')
        or options.get('backend') == 'cudagraphs'
        or (options.get('options') or {}).get('triton.cudagraphs')
    )
    # Older compilers bind the weights themselves, and the graph's aliases would get no gradients.
    return not has_own_graphs and torch.__version__ >= '2.5'
