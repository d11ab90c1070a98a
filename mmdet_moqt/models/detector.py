"""The MoQT detector."""

import inspect
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from torch import Tensor

from ..registry import BACKBONES, DETECTORS, HEADS, NECKS
from .backbones import FEFE, TimmBackbone, feature_channels
from .backbones.fefe import Size
from .compiling import allows_replay, compile_options, compiled
from .postprocess import MASK_STRIDE, to_instances
from .queries import QueryPredictions
from .replay import Replayer
from .second_look import CLOSE_STRIDE, SecondLook


@DETECTORS.register_module()
class MoQT(BaseDetector):
    """Mixture-of-Queries Transformer: a backbone, a pixel decoder and a query head.

    The neck's channel counts default to the backbone's outputs and the head's width.

    Args:
        train_cfg: `assigner`, the config of a `HungarianAssigner`; and `compile`, which is True
            or `torch.compile`'s arguments to train a compiled network. That needs batches of one
            size.
        test_cfg: `max_per_image` and `score_thr`; see `postprocess.to_instances`.
        second_look: The arguments of a `SecondLook` at small instances, or None for one look.
        cuda_graphs: Whether a GPU replays the network from CUDA graphs where it safely can.
    """

    def __init__(
        self,
        backbone: dict,
        neck: dict,
        head: dict,
        train_cfg: dict | None = None,
        test_cfg: dict | None = None,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
        second_look: dict | bool | None = None,
        cuda_graphs: bool = True,
    ) -> None:
        super().__init__(data_preprocessor, init_cfg)
        self.cuda_graphs, self.replayer = cuda_graphs, Replayer()
        self.train_cfg, self.test_cfg = ConfigDict(train_cfg or {}), ConfigDict(test_cfg or {})
        self.backbone = BACKBONES.build(backbone)
        query_head = HEADS.build(head, default_args={'assigner': self.train_cfg.get('assigner')})
        derived = {
            'in_channels': feature_channels(self.backbone),
            'feat_channels': query_head.embed_dims,
            'out_channels': query_head.embed_dims,
        }
        neck_type = NECKS.get(neck['type']) if isinstance(neck['type'], str) else neck['type']
        accepted = inspect.signature(neck_type).parameters if neck_type else ()
        defaults = {key: value for key, value in derived.items() if key in accepted}
        self.neck = NECKS.build(ConfigDict({**defaults, **neck}))
        self.head = query_head
        if isinstance(second_look, bool):
            second_look = {} if second_look else None
        self.second_look = None if second_look is None else SecondLook(**second_look)
        for part in self.backbone.modules():
            if isinstance(part, TimmBackbone) and hasattr(self.data_preprocessor, 'std'):
                part.expect_statistics(self.data_preprocessor.mean, self.data_preprocessor.std)

    @property
    def with_mask(self) -> bool:
        return True

    def extract_feat(
        self, images: Tensor, sizes: Sequence[Size] | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """X and `[P5, P4, P3]` for (B, 3, H, W) images of the given unpadded sizes."""
        if isinstance(self.backbone, FEFE):
            return self.neck(self.backbone(images, sizes))
        return self.neck(self.backbone(images))

    def network(self, images: Tensor, sizes: Sequence[Size] | None = None) -> QueryPredictions:
        """Everything between the data preprocessor and the loss or the post-processing."""
        options = compile_options(self.train_cfg.get('compile')) if self.training else None
        if self.cuda_graphs and allows_replay(options) and self.replayer.suits(self, images):
            # With the sizes dealt with first, one graph serves all images of a padded shape.
            views = self.backbone.views(images, sizes) if isinstance(self.backbone, FEFE) else ()
            function = compiled(self._network_of_views, options)
            return QueryPredictions(*self.replayer.run(function, self, images, *views))
        return compiled(self._network_of_sizes, options)(images, sizes)

    def _network_of_sizes(self, images: Tensor, sizes: Sequence[Size] | None) -> QueryPredictions:
        return self.head(*self.extract_feat(images, sizes))

    def _network_of_views(self, images: Tensor, *views: Tensor) -> QueryPredictions:
        features = self.backbone(images, views=views) if views else self.backbone(images)
        return self.head(*self.neck(features))

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.replayer.forget()  # A model that leaves the GPU must free it.
        return super()._apply(*args, **kwargs)

    def final_masks(
        self, image: Tensor, size: Size, class_logits: Tensor, mask_logits: Tensor
    ) -> tuple[Tensor, int]:
        """One image's mask logits after any second look, and their stride."""
        if self.second_look is None:
            return mask_logits, MASK_STRIDE
        return self.second_look(self.network, image, size, class_logits, mask_logits), CLOSE_STRIDE

    def _forward(
        self, images: Tensor, samples: Sequence[DetDataSample] | None = None
    ) -> QueryPredictions:
        sizes = [tuple(sample.img_shape[:2]) for sample in samples] if samples else None
        return self.network(images, sizes)

    def loss(self, images: Tensor, samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        return self.head.criterion(self._forward(images, samples), samples)

    @torch.no_grad()
    def predict(
        self, images: Tensor, samples: Sequence[DetDataSample], rescale: bool = True
    ) -> Sequence[DetDataSample]:
        """Set each sample's `pred_instances`, at its original size if `rescale`."""
        # Norms and attention see padding, so an image gets its own and never its batch's.
        by_padded_size = defaultdict(list)
        for index, sample in enumerate(samples):
            by_padded_size[tuple(sample.get('pad_shape', images.shape[2:]))[:2]].append(index)
        for (height, width), indices in by_padded_size.items():
            group = [samples[index] for index in indices]
            batch = images if len(group) == len(samples) else images[indices]
            batch = batch[..., :height, :width]
            predictions = self._forward(batch, group)
            for sample, image, class_logits, mask_logits in zip(
                group, batch, predictions.class_logits[-1], predictions.mask_logits(), strict=True
            ):
                size = sample.img_shape[:2]
                mask_logits, stride = self.final_masks(image, size, class_logits, mask_logits)
                out_size = sample.ori_shape[:2] if rescale else size
                sample.pred_instances = to_instances(
                    class_logits, mask_logits, size, out_size, **self.test_cfg, stride=stride
                )
        return samples
