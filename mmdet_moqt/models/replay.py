"""When to replay the network from CUDA graphs, as a GPU outruns the Python that feeds it."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn

from .losses import SetCriterion
from .ops.cuda_graph import GraphPool, Recording
from .ops.fused_conv import compute_dtype, is_traced

# Layers from here never wait for the GPU or draw on the host, which a graph could not repeat.
_REPLAYABLE = (
    'mmcv.cnn.bricks.wrappers.',
    'mmdet.models.layers.positional_encoding.',
    'mmdet.models.layers.transformer.utils.',
    'mmdet_moqt.models.',
    'mmengine.model.base_module.',
    'timm.layers.',
    'timm.models.resnet.',
    'timm.models.swin_transformer.',
    'timm.models.vision_transformer.',
    'torch.nn.modules.',
)
_HOOKS = ('_forward_pre_hooks', '_forward_hooks', '_backward_pre_hooks', '_backward_hooks')
# A recording costs several plain passes, so a shape must first come back.
_PLAIN_PASSES = 2
# Each shape keeps its inputs and outputs, and in training all gradients.
_MOST_SHAPES, _MOST_TRAINING_SHAPES = 32, 2


def network_layers(detector: nn.Module) -> list[nn.Module]:
    """The detector and its layers between the data preprocessor and the loss."""
    layers = [detector]
    for layer in layers:
        layers += (
            child
            for name, child in layer.named_children()
            if name != 'data_preprocessor' and not isinstance(child, SetCriterion)
        )
    return layers


def is_replayable(layer: nn.Module) -> bool:
    """Whether a layer runs only code that is known to suit a graph."""
    hooks = [hook for name in _HOOKS for hook in getattr(layer, name).values()]
    origins = [getattr(code, '__module__', '') for code in (type(layer), *hooks)]
    return (
        all(f'{origin}.'.startswith(_REPLAYABLE) for origin in origins)
        and not any(callable(getattr(type(layer), name, None)) for name in vars(layer))  # Patched.
        and not getattr(layer, 'grad_checkpointing', False)
    )


class Snapshot:
    """What a graph takes for granted: every layer's attributes, hooks and tensors."""

    def __init__(self, layers: Iterable[nn.Module], learning: bool) -> None:
        self.learning = learning
        self._views, self._tensors = [], []
        for layer in layers:
            own = vars(layer)
            tables = (own[name] for name in ('_modules', '_parameters', '_buffers', *_HOOKS))
            self._views += [table.values() for table in (own, *tables)]
            self._tensors += [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
        # Holding the values also keeps alive the memory that a graph reads.
        self._values = list(chain.from_iterable(self._views))
        self._places = self._tensor_states()

    def holds(self) -> bool:
        values = list(chain.from_iterable(self._views))
        return (
            len(values) == len(self._values)
            and all(map(operator.is_, values, self._values))
            and self._tensor_states() == self._places
        )

    def _tensor_states(self) -> list:
        # Without gradients, a ResNet reads weights that it has folded before.
        detail = operator.attrgetter('requires_grad' if self.learning else '_version')
        return [*map(Tensor.data_ptr, self._tensors), *map(detail, self._tensors)]


class Replayer:
    """Records the input shapes that recur, and starts anew whenever the model changes."""

    def __init__(self) -> None:
        self.recordings: dict[tuple, Recording] = {}
        self._passes: Counter[tuple] = Counter()
        self._modes: Any = None
        self._snapshot: Snapshot | None = None
        self._pool: GraphPool | None = None

    def __reduce__(self) -> tuple:
        return type(self), ()  # A copy of the model has other memory.

    def suits(self, detector: nn.Module, images: Tensor) -> bool:
        """Whether this pass may go through `run`. It drops the graphs that no longer hold."""
        if not images.is_cuda or torch.version.hip or images.requires_grad or _is_watched():
            return False
        learning = torch.is_grad_enabled()
        modes = (
            id(detector),
            learning,
            torch.is_inference_mode_enabled(),
            compute_dtype(images),
            torch.cuda.current_stream(images.device),
        )
        if modes != self._modes or not (self._snapshot and self._snapshot.holds()):
            layers = network_layers(detector)
            self.recordings, self._passes = {}, Counter()
            self._modes, self._snapshot = modes, Snapshot(layers, learning)
            with torch.cuda.device(images.device):
                self._pool = GraphPool() if all(map(is_replayable, layers)) else None
        # A second forward pass would overwrite what the first one's backward pass needs.
        return self._pool is not None and not self._pool.awaited

    def run(
        self, function: Callable[..., Sequence[Tensor]], detector: nn.Module, *inputs: Tensor
    ) -> Sequence[Tensor]:
        """`function(*inputs)`, where `suits` has agreed."""
        assert self._pool is not None
        shapes = tuple((x.shape, x.dtype, x.requires_grad) for x in inputs)
        with self._pool.lock, torch.cuda.device(inputs[0].device):
            if shapes not in self.recordings:
                self._passes[shapes] += 1
                most = _MOST_TRAINING_SHAPES if torch.is_grad_enabled() else _MOST_SHAPES
                if self._passes[shapes] <= _PLAIN_PASSES or len(self.recordings) >= most:
                    return function(*inputs)
                self.recordings[shapes] = Recording(function, detector, inputs, self._pool)
            return self.recordings[shapes](*inputs)


def _is_watched() -> bool:
    return (
        is_traced()
        or torch.is_anomaly_enabled()
        or torch.cuda.is_current_stream_capturing()
        or any(getattr(nn.modules.module, f'_global{name}') for name in _HOOKS)
    )
