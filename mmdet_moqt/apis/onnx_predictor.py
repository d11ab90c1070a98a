"""Running an exported ONNX file."""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.structures import InstanceData

from ..errors import UserError
from .base import Predictor, import_extra

ONNX_FORMAT_VERSION = 1
METADATA_KEY = 'mmdet_moqt'
INPUTS = ('image', 'score_thr')
OUTPUTS = ('scores', 'labels', 'bboxes', 'masks')

# A function from named inputs to `OUTPUTS`, and the file's metadata.
Session = tuple[Callable[[dict], Sequence[np.ndarray]], Mapping[str, str]]


class OnnxPredictor(Predictor):
    """A file from `export_model`, in ONNX Runtime or OpenVINO."""

    def __init__(
        self,
        path: str | Path,
        backend: str = 'onnxruntime',
        device: str = 'cpu',
        precision: str | None = None,
    ) -> None:
        if backend not in BACKENDS:
            raise UserError(f'The back end must be one of {list(BACKENDS)}, not {backend!r}.')
        if not Path(path).is_file():
            raise UserError(f'There is no ONNX file {path}.')
        try:
            # From bytes, so that the file cannot name other files to load.
            self._run, metadata = BACKENDS[backend](Path(path).read_bytes(), device, precision)
        except (UserError, MemoryError):
            raise
        except Exception as error:  # The runtimes' exceptions share no other base.
            reason = str(error).strip().rpartition('\n')[2]
            raise UserError(f'Cannot load {path}, which may be damaged: {reason}') from error
        if METADATA_KEY not in metadata:
            raise UserError(f'{path} was not written by tools/export.py.')
        meta = json.loads(metadata[METADATA_KEY])
        if meta['format_version'] > ONNX_FORMAT_VERSION:
            raise UserError(f'{path} has a newer format. Upgrade mmdet_moqt to read it.')
        super().__init__(meta['classes'], meta['score_thr'])

    def prepare(self, image: np.ndarray) -> np.ndarray:
        return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)

    def run(self, batch: Sequence[np.ndarray], score_thr: float = 0.0) -> list[InstanceData]:
        threshold = np.array(score_thr, np.float32)
        outputs = (self._run({'image': image, 'score_thr': threshold}) for image in batch)
        return [
            InstanceData(**dict(zip(OUTPUTS, map(torch.from_numpy, arrays), strict=True)))
            for arrays in outputs
        ]


def _onnxruntime(model: bytes, device: str, precision: str | None) -> Session:
    os.environ.setdefault('ORT_DISABLE_TELEMETRY', '1')  # Or it reports to its maker.
    runtime = import_extra('onnxruntime', 'onnx')
    if precision not in (None, 'auto', 'fp32'):
        raise UserError(f'ONNX Runtime runs this file in fp32, not {precision}.')
    kind, _, index = device.partition(':')
    provider = f'{kind.upper()}ExecutionProvider'
    if provider not in runtime.get_available_providers():
        raise UserError(f'This build of ONNX Runtime cannot use the device {device}.')
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    providers = [(provider, {'device_id': int(index)} if index else {})]
    session = runtime.InferenceSession(model, options, providers)
    return lambda feed: session.run(OUTPUTS, feed), session.get_modelmeta().custom_metadata_map


def _openvino(model: bytes, device: str, precision: str | None) -> Session:
    # Importing OpenVINO reports to its maker, unless this module is missing.
    sys.modules.setdefault('openvino_telemetry', None)  # type: ignore[arg-type]
    openvino = import_extra('openvino', 'openvino')
    if device != 'cpu' or precision not in (None, 'auto', 'fp32'):
        raise UserError('The OpenVINO back end runs on the CPU, in fp32.')
    core = openvino.Core()
    graph = core.read_model(model)
    settings = {'INFERENCE_PRECISION_HINT': 'f32', 'INFERENCE_NUM_THREADS': torch.get_num_threads()}
    compiled = core.compile_model(graph, 'CPU', settings)
    key = ['framework', METADATA_KEY]
    metadata = {METADATA_KEY: graph.get_rt_info(key).astype(str)} if graph.has_rt_info(key) else {}
    return lambda feed: compiled(feed).to_tuple(), metadata


BACKENDS = {'onnxruntime': _onnxruntime, 'openvino': _openvino}
