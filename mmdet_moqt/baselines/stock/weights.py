"""`checkpoint='timm://resnet50.tv_in1k'`: timm's weights for MMDetection's own ResNet."""

from typing import Any

from mmengine.runner import CheckpointLoader
from torch import Tensor

from ...models import TimmBackbone

_SCHEME = 'timm://'


@CheckpointLoader.register_scheme(prefixes=_SCHEME)
def load_from_timm(filename: str, map_location: Any = None) -> dict[str, Tensor]:
    backbone = TimmBackbone(filename.removeprefix(_SCHEME))
    backbone.init_weights()
    return backbone.model.state_dict()
