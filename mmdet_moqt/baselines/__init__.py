"""Methods to compare MoQT with: MMDetection's own, made safe, and the two that it lacks."""

from .dcnet import DCNet
from .osformer import OSFormerHead
from .stock import stock_model

__all__ = ['DCNet', 'OSFormerHead', 'stock_model']
