"""Inference, analysis and export."""

from .inferencer import MoQTInferencer
from .predict import predict_files
from .predictor import load_predictor

__all__ = ['MoQTInferencer', 'load_predictor', 'predict_files']
