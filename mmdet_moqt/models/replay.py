"""When to replay the network from CUDA graphs, as a GPU outruns the Python that feeds it."""

import operator
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain

import torch
from torch import Tensor, nn

from .losses import SetCriterion
from .ops.cuda_graph import GraphPool, Recording, uncached_autocast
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
_MOST_SHAPES = 32  # Each keeps its inputs and outputs.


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

    def __init__(self, detector: nn.Module, learning: bool) -> None:
        layers = network_layers(detector)
        tables = ('_modules', '_parameters', '_buffers', *_HOOKS)
        self._views = [vars(layer).values() for layer in layers[1:]]
        self._views += [vars(layer)[name].values() for layer in layers for name in tables]
        self._tensors = [
            tensor
            for layer in layers
            for tensor in chain(layer.parameters(recurse=False), layer.buffers(recurse=False))
        ]
        # Without gradients, a ResNet reads weights that it has folded before.
        self._detail = operator.attrgetter('requires_grad' if learning else '_version')
        self._changeable = [tensor for tensor in self._tensors if not tensor.is_inference()]
        # Holding the values also keeps alive the memory that a graph reads.
        self._values, self._states = self._read(detector)

    def holds(self, detector: nn.Module) -> bool:
        values, states = self._read(detector)
        return (
            len(values) == len(self._values)
            and all(map(operator.is_, values, self._values))
            and states == self._states
        )

    def _read(self, detector: nn.Module) -> tuple[list, list]:
        # With the replayer among them, a cycle would keep a deleted model in the GPU's memory.
        own = [value for value in vars(detector).values() if not isinstance(value, Replayer)]
        states = [*map(Tensor.data_ptr, self._tensors), *map(self._detail, self._changeable)]
        return list(chain(own, *self._views)), states


class Replayer:
    """Records the input shapes that recur, and starts anew whenever the model changes."""

    def __init__(self) -> None:
        self.forget()

    def __reduce__(self) -> tuple:
        return type(self), ()  # A copy of the model has other memory.

    def forget(self) -> None:
        self.recordings: dict[tuple, Recording] = {}
        self._passes: Counter[tuple] = Counter()
        self._modes: tuple = ()
        self._snapshot: Snapshot | None = None
        self._pool: GraphPool | None = None

    def suits(self, detector: nn.Module, images: Tensor) -> bool:
        """Whether this pass may go through `run`. It drops the graphs that no longer hold."""
        if not images.is_cuda or torch.version.hip or images.requires_grad or _is_watched():
            return False
        learning = torch.is_grad_enabled()
        stream = torch.cuda.current_stream(images.device)
        modes = (learning, torch.is_inference_mode_enabled(), compute_dtype(images), stream)
        if modes != self._modes or not (self._snapshot and self._snapshot.holds(detector)):
            self.forget()
            self._modes, self._snapshot = modes, Snapshot(detector, learning)
            if all(map(is_replayable, network_layers(detector))):
                with torch.cuda.device(images.device):
                    self._pool = GraphPool()
        # A second forward pass would overwrite what the first one's backward pass needs.
        return self._pool is not None and not self._pool.awaited

    def run(
        self, function: Callable[..., Sequence[Tensor]], detector: nn.Module, *inputs: Tensor
    ) -> Sequence[Tensor]:
        """`function(*inputs)`, where `suits` has agreed."""
        assert self._pool is not None
        shapes = tuple((x.shape, x.dtype, x.requires_grad) for x in inputs)
        with self._pool.lock, torch.cuda.device(inputs[0].device), uncached_autocast():
            self._passes[shapes] += 1
            if torch.is_grad_enabled() and len(self._passes) > 1:
                self.recordings.clear()  # Plain steps beside a graph would take twice the memory.
            elif shapes not in self.recordings and self._is_worth_recording(shapes):
                self.recordings[shapes] = Recording(function, detector, inputs, self._pool)
            return self.recordings.get(shapes, function)(*inputs)

    def _is_worth_recording(self, shapes: tuple) -> bool:
        return (
            self._passes[shapes] > _PLAIN_PASSES
            and len(self.recordings) < _MOST_SHAPES
            # A graph's memory is its own, so there must be room for as much again.
            and torch.cuda.mem_get_info()[0] > torch.cuda.memory_reserved()
        )


def _is_watched() -> bool:
    return (
        is_traced()
        or torch.is_anomaly_enabled()
        or torch.cuda.is_current_stream_capturing()
        or any(getattr(nn.modules.module, f'_global{name}') for name in _HOOKS)
    )
