"""The Mixture-of-Queries layer."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

_INITIAL_DECODER_SHARE = 0.9


class Gate(nn.Module):
    """`softmax(G(X))`: weights for the decoder's output E′ and for each of M experts."""

    def __init__(self, dims: int, num_experts: int, top_k: int | None) -> None:
        super().__init__()
        if top_k is not None and not 1 <= top_k <= num_experts:
            raise ValueError(f'top_k must lie between 1 and num_experts={num_experts}: {top_k}')
        self.top_k = top_k
        self.hidden = nn.Linear(dims, dims // 4)
        self.logits = nn.Linear(dims // 4, num_experts + 1)
        odds = _INITIAL_DECODER_SHARE / (1 - _INITIAL_DECODER_SHARE)
        nn.init.normal_(self.logits.weight, std=0.01)
        nn.init.zeros_(self.logits.bias)
        nn.init.constant_(self.logits.bias[0], math.log(odds * num_experts))

    def forward(self, scene: Tensor) -> Tensor:
        """(B, C) X averaged over space to (B, M + 1) weights, E′'s first."""
        logits = self.logits(self.hidden(scene).relu())
        if self.top_k is not None:
            # E′ always stays: without it the layer would forget the image.
            decoder, experts = logits[:, :1], logits[:, 1:]
            best, chosen = experts.topk(self.top_k)
            experts = torch.full_like(experts, -torch.inf).scatter(1, chosen, best)
            logits = torch.cat([decoder, experts], 1)
        return logits.softmax(1)


class MoQLayer(nn.Module):
    """Mix a decoder layer's output with M experts, each a learned group of N queries."""

    def __init__(self, dims: int, num_queries: int, num_experts: int, top_k: int | None) -> None:
        super().__init__()
        self.experts = nn.Embedding(num_experts * num_queries, dims)
        self.gate = Gate(dims, num_experts, top_k)

    def forward(
        self, decoded: Tensor, scene: Tensor, attend: Callable[[Tensor], Tensor] | None = None
    ) -> Tensor:
        """The (B, N, C) sum of [E′, E1, …, EM] weighted by `softmax(G(X))`.

        Args:
            decoded: (B, N, C) E′.
            scene: (B, C) X averaged over space.
            attend: If given, transforms each (B, N, C) expert before the mixture.
        """
        groups = self.experts.weight.view(-1, *decoded.shape[1:])
        experts = [group.expand_as(decoded) for group in groups.unbind()]
        if attend is not None:
            experts = [attend(expert) for expert in experts]
        candidates = torch.stack([decoded, *experts], 1)
        return (self.gate(scene)[..., None, None] * candidates).sum(1)
