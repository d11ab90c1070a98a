"""A timm model as a four-scale backbone."""

from typing import Any

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from ...errors import UserError
from ...registry import BACKBONES
from ..ops.folded_resnet import FoldedResNet

STRIDES = (4, 8, 16, 32)
_RESIDUAL_GAIN = 0.25


@BACKBONES.register_module()
class TimmBackbone(BaseModule):
    """Maps at strides 4, 8, 16 and 32 from a timm model, with its batch norm frozen.

    Args:
        model_name: A name from `timm.list_pretrained()`, such as 'resnet50.tv_in1k'.
        pretrained: True downloads the weights, a path reads them from that file, and False
            starts at random. They load in `init_weights`, so building needs no network.
        out_norm: Whether to layer-normalise each map, as pre-norm transformers need.
        with_cp: Whether to recompute activations in the backward pass, to save memory.
        **model_kwargs: Passed to `timm.create_model`.
    """

    model: Any

    def __init__(
        self,
        model_name: str,
        pretrained: bool | str = True,
        out_norm: bool = False,
        with_cp: bool = False,
        **model_kwargs: Any,
    ) -> None:
        import timm  # Takes a second, which commands without a model need not pay.

        super().__init__()
        # `create_model` would fetch a name such as 'hf-hub:...', or read a `checkpoint_path`.
        known = {*timm.list_models(), *timm.list_models(include_tags=True)}
        if model_name not in known or 'checkpoint_path' in model_kwargs:
            raise UserError(f'timm has no model "{model_name}": see timm.list_pretrained().')
        self.pretrained = pretrained
        self.model = timm.create_model(model_name, **model_kwargs)
        stages = {stage['reduction']: i for i, stage in enumerate(self.model.feature_info)}
        if not (stages.keys() >= set(STRIDES) and hasattr(self.model, 'forward_intermediates')):
            raise UserError(f'{model_name} does not give feature maps at strides {STRIDES}.')
        self.out_indices = [stages[stride] for stride in STRIDES]
        self.out_channels = [self.model.feature_info[i]['num_chs'] for i in self.out_indices]
        self.model.prune_intermediate_layers(self.out_indices, prune_norm=True, prune_head=True)
        if with_cp:
            self.model.set_grad_checkpointing()
        self.out_norms = nn.ModuleList(
            timm.layers.LayerNorm2d(channels) for channels in self.out_channels if out_norm
        )
        for norm in self._batch_norms():
            norm.requires_grad_(False)
            # timm starts residual branches at zero gain, where frozen they would stay for ever.
            if not norm.weight.any():
                nn.init.constant_(norm.weight, _RESIDUAL_GAIN)
        self.folded = FoldedResNet(self.model) if FoldedResNet.supports(self.model) else None
        self.model.to(memory_format=torch.channels_last)
        self.train()

    def _batch_norms(self) -> list[_BatchNorm]:
        return [module for module in self.model.modules() if isinstance(module, _BatchNorm)]

    def init_weights(self) -> None:
        from .pretrained import load_timm_weights

        if self.pretrained:
            file = None if self.pretrained is True else str(self.pretrained)
            load_timm_weights(self.model, self.model.pretrained_cfg, file)
        self.is_init = True

    def train(self, mode: bool = True) -> 'TimmBackbone':
        super().train(mode)
        for norm in self._batch_norms():
            norm.eval()
        if self.folded:
            self.folded.forget()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """(B, 3, H, W) images to four (B, C, H / stride, W / stride) maps."""
        images = images.contiguous(memory_format=torch.channels_last)
        if self.folded:
            maps = self.folded(images)
        else:
            maps = self.model.forward_intermediates(
                images, indices=self.out_indices, intermediates_only=True
            )
        maps = [feature.contiguous(memory_format=torch.channels_last) for feature in maps]
        if self.out_norms:
            maps = [norm(feature) for norm, feature in zip(self.out_norms, maps, strict=True)]
        return tuple(maps)
