from .fpn_pixel_decoder import FPNPixelDecoder

__all__ = ['FPNPixelDecoder']
