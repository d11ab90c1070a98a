from .fefe import FEFE, feature_channels
from .timm_backbone import TimmBackbone

__all__ = ['FEFE', 'TimmBackbone', 'feature_channels']
