"""MoQT for MMDetection. Importing the package registers its parts in MMDetection's registries."""

from . import upstream  # First: MMDetection cannot be imported on mmcv-lite without it.

# isort: split
from . import baselines, data, engine, evaluation, models
from .version import __version__

__all__ = ['__version__', 'baselines', 'data', 'engine', 'evaluation', 'models', 'upstream']
