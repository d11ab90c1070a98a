"""Hungarian matching of every layer and image at once."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from mmdet.models.task_modules import HungarianAssigner
from mmdet.registry import TASK_UTILS
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment
from torch import Tensor


@TASK_UTILS.register_module()
class LayerwiseHungarianAssigner(HungarianAssigner):
    """`HungarianAssigner` with one cost computation per image and one host transfer per batch."""

    def assign_layers(
        self, predictions: Iterable[InstanceData], targets: Sequence[InstanceData], num_layers: int
    ) -> list[Tensor]:
        """Match each layer's queries to each image's instances.

        Args:
            predictions: For each image, the S·N queries of all S layers.
            targets: For each image, its G instances.
            num_layers: S.

        Returns:
            For each image, (2, S·min(N, G)) indices: into its S·N queries, and into its instances.
        """
        costs = [
            torch.stack([cost(queries, instances) for cost in self.match_costs]).sum(0)
            for queries, instances in zip(predictions, targets, strict=True)
        ]
        # A diverged step still gets a matching, and shows as a non-finite loss.
        on_host = torch.cat(costs, 1).nan_to_num(0, 0, 0).cpu()
        matches = []
        for image_costs in on_host.split([len(instances) for instances in targets], 1):
            pairs = []
            for layer, layer_costs in enumerate(image_costs.chunk(num_layers)):
                queries, instances = linear_sum_assignment(layer_costs.numpy())
                pairs.append((queries + layer * len(layer_costs), instances))
            indices = torch.from_numpy(np.concatenate(pairs, axis=1))
            matches.append(indices.to(costs[0].device, non_blocking=True))
        return matches


def assign_layers(
    assigner: HungarianAssigner,
    predictions: Iterable[InstanceData],
    targets: Sequence[InstanceData],
    num_layers: int,
) -> list[Tensor]:
    """`LayerwiseHungarianAssigner.assign_layers` for any assigner: a stock one goes by layer."""
    if isinstance(assigner, LayerwiseHungarianAssigner):
        return assigner.assign_layers(predictions, targets, num_layers)
    matches = []
    for queries, instances in zip(predictions, targets, strict=True):
        size = len(queries) // num_layers
        layers = [queries[start : start + size] for start in range(0, len(queries), size)]
        assigned = torch.cat([assigner.assign(layer, instances).gt_inds for layer in layers])
        matched = (assigned > 0).nonzero()[:, 0]
        matches.append(torch.stack([matched, assigned[matched] - 1]))
    return matches
