"""timm's ViT blocks, arranged for bf16 on a CPU."""

from typing import Any

import torch
from torch import Tensor, nn

from .fused_conv import compute_dtype

# Beyond this, the attention matrices of a training step would take gigabytes.
_MOST_UNFUSED_TOKENS = 2048


def tune_blocks(blocks: Any) -> None:
    """Keep the residual stream in bf16, and leave torch's fused attention, which is slower there.

    Other devices and precisions run as timm does. Parameters keep their names.
    """
    blocks[0].register_forward_pre_hook(_narrow_stream)
    for block in blocks:
        if getattr(getattr(block, 'attn', None), 'fused_attn', False):
            block.attn.register_forward_pre_hook(_choose_attention)
        for name in ('ls1', 'ls2'):
            if hasattr(getattr(block, name, None), 'gamma'):
                setattr(block, name, _LayerScale(getattr(block, name).gamma))


def _is_cpu_bf16(x: Tensor) -> bool:
    return x.device.type == 'cpu' and compute_dtype(x) == torch.bfloat16


def _narrow_stream(block: nn.Module, inputs: tuple) -> tuple:
    return (inputs[0].bfloat16(), *inputs[1:]) if _is_cpu_bf16(inputs[0]) else inputs


def _choose_attention(attention: Any, inputs: tuple) -> None:
    attention.fused_attn = not (
        _is_cpu_bf16(inputs[0]) and inputs[0].shape[1] <= _MOST_UNFUSED_TOKENS
    )


class _LayerScale(nn.Module):
    """timm's, whose float32 gains would widen the stream again."""

    def __init__(self, gamma: nn.Parameter) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, x: Tensor) -> Tensor:
        return x * (self.gamma.bfloat16() if _is_cpu_bf16(x) else self.gamma)
