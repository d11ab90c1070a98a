"""Split images into amplitude (colour and style) and phase (contours)."""

import torch
from torch import Tensor

# Amplitudes below this share of a channel's RMS are rounding noise, and have no phase to keep.
_NOISE_FLOOR = 1e-5


def amplitude_and_phase(images: Tensor) -> tuple[Tensor, Tensor]:
    """The orthonormal 2-D Fourier transform of each channel, in float32 under any autocast.

    Args:
        images: (B, C, H, W).

    Returns:
        The (B, C, H, W // 2 + 1) amplitudes, and complex unit phasors of the same shape.
    """
    images = images.float()
    spectrum = torch.view_as_real(torch.fft.rfft2(images, norm='ortho'))
    amplitude = torch.hypot(*spectrum.unbind(-1))
    rms = images.square().mean((2, 3), keepdim=True).sqrt()
    divisor = torch.maximum(amplitude, _NOISE_FLOOR * rms + torch.finfo(images.dtype).tiny)
    return amplitude, torch.view_as_complex(spectrum / divisor[..., None])


def frequency_views(images: Tensor) -> tuple[Tensor, Tensor]:
    """FEFE's two inputs for (B, C, H, W) images.

    Returns:
        The (B, C, H, W // 2 + 1) log amplitude, and the (B, C, H, W) phase-only image. Unit
        amplitudes under an orthonormal transform give that image unit variance.
    """
    amplitude, phase = amplitude_and_phase(images)
    return amplitude.log1p(), torch.fft.irfft2(phase, images.shape[-2:], norm='ortho')
