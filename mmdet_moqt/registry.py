"""MMDetection's own registries, so that our parts drop into anyone's config."""

from mmdet.registry import MODELS

# MMDetection 3 keeps every kind of module in one registry.
BACKBONES = NECKS = HEADS = LOSSES = DETECTORS = MODELS
