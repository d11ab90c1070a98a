"""What a query-based head predicts."""

from typing import NamedTuple

from torch import Tensor

from .ops.tokens import as_tokens, pixel_products


class QueryPredictions(NamedTuple):
    """S sets of N queries, one set for each supervised layer. Masks are made only on demand."""

    class_logits: Tensor  # (S, B, N, classes + 1), "no object" last.
    mask_embeddings: Tensor  # (S, B, N, C)
    pixels: Tensor  # (B, C, H / 4, W / 4), the per-pixel embedding X.

    def mask_logits(self, layer: int = -1) -> Tensor:
        """One set's (B, N, H / 4, W / 4) masks: the product of its queries and X."""
        logits = pixel_products(self.mask_embeddings[layer], as_tokens(self.pixels))
        return logits.float().unflatten(-1, self.pixels.shape[-2:])
