"""Reference attention: queries and pixels are compared by how they score on reference pixels."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def _descriptor(num_references: int, head_dims: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(num_references, head_dims),
        nn.ReLU(),
        nn.LayerNorm(head_dims),
        nn.Linear(head_dims, head_dims),
    )


def choose_references(scores: Tensor, count: int) -> Tensor:
    """(..., count) pixels, best first, by the sum over queries of (..., N, P) scores.

    With fewer than `count` pixels, where the authors' code fails, ranks repeat at even intervals.
    """
    available = min(count, scores.shape[-1])
    best = scores.detach().float().sum(-2).topk(available).indices
    return best[..., torch.arange(count, device=scores.device) * available // count]


class ReferenceAttention(nn.Module):
    """Takes the place of mmcv's `MultiheadAttention`, and like it adds the residual."""

    def __init__(
        self, embed_dims: int, num_heads: int, num_references: int = 64, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.num_heads, self.num_references = num_heads, num_references
        self.query, self.key, self.second_key, self.value, self.output = layers = [
            nn.Linear(embed_dims, embed_dims) for _ in range(5)
        ]
        for layer in layers:
            nn.init.zeros_(layer.bias)
        self.describe_query = _descriptor(num_references, embed_dims // num_heads)
        self.describe_pixel = _descriptor(num_references, embed_dims // num_heads)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        query_pos: Tensor,
        key_pos: Tensor,
        attn_mask: None = None,
        key_padding_mask: None = None,
    ) -> Tensor:
        """(B, N, C) queries and (B, P, C) pixels to (B, N, C). DCNet masks nothing."""
        placed = key + key_pos
        queries = self._heads(self.query(query + query_pos))
        keys, second_keys = self._heads(self.key(placed)), self._heads(self.second_key(placed))
        chosen = choose_references(queries @ keys.mT, self.num_references)
        references = keys.take_along_dim(chosen[..., None], 2).mT / keys.shape[-1] ** 0.5
        attended = F.scaled_dot_product_attention(
            self.describe_query(queries @ references),
            self.describe_pixel(second_keys @ references),
            self._heads(self.value(value)),
            dropout_p=self.dropout.p if self.training else 0.0,
        )
        return query + self.dropout(self.output(attended.transpose(1, 2).flatten(2)))

    def _heads(self, tokens: Tensor) -> Tensor:
        """(B, L, C) to (B, heads, L, C / heads)."""
        return tokens.unflatten(-1, (self.num_heads, -1)).transpose(1, 2)
