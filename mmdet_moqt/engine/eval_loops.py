"""Validation and test loops that compute in the run's precision."""

from typing import Any

import torch
from mmdet.registry import LOOPS
from mmengine.runner import TestLoop, ValLoop

from .precision import autocast


class _InRunPrecision:
    stage: str
    runner: Any
    evaluator: Any

    def run(self) -> dict[str, Any]:
        # Test images come in many sizes, and cuDNN would tune itself anew for each.
        tuning, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
        try:
            return super().run()  # type: ignore[misc]
        finally:
            torch.backends.cudnn.benchmark = tuning

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: Any) -> None:
        runner, stage = self.runner, self.stage
        runner.call_hook(f'before_{stage}_iter', batch_idx=idx, data_batch=data_batch)
        with autocast(runner.precision, runner.device):
            outputs = getattr(runner.model, f'{stage}_step')(data_batch)
        for sample in outputs:
            instances = sample.get('pred_instances', {})
            for name, value in list(instances.items()):
                if isinstance(value, torch.Tensor) and value.is_floating_point():
                    instances[name] = value.float()  # numpy has no bf16.
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        runner.call_hook(
            f'after_{stage}_iter', batch_idx=idx, data_batch=data_batch, outputs=outputs
        )


@LOOPS.register_module()
class PrecisionValLoop(_InRunPrecision, ValLoop):
    stage = 'val'


@LOOPS.register_module()
class PrecisionTestLoop(_InRunPrecision, TestLoop):
    stage = 'test'
