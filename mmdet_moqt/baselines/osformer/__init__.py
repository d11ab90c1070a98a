"""OSFormer (ECCV 2022): SOLOv2's targets, losses and matrix NMS around a deformable transformer.

Its detector is `SafeSOLOv2`, and its neck MMDetection's `ChannelMapper`.
"""

from .head import OSFormerHead

__all__ = ['OSFormerHead']
