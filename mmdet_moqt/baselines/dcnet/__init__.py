"""DCNet (CVPR 2023): camouflage decoupling for pixels, then suppression for instances."""

from .decoupling import AmplitudeEncoder, CamouflageDecoupling
from .detector import DCNet
from .head import DCNetHead

__all__ = ['AmplitudeEncoder', 'CamouflageDecoupling', 'DCNet', 'DCNetHead']
