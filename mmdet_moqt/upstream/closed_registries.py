"""Keep MMEngine from importing or executing what a config names.

A registry that lacks a name imports it as a dotted path, so `type='subprocess.Popen'` runs a
command. Some of MMDetection's constructors also execute a config file or unpickle weights.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any
from unittest import mock

import torch
from mmengine.config import Config
from mmengine.registry import registry


def _import_known(name: str) -> Any:
    if name not in sys.modules and name.partition('.')[0] not in ('mmdet', 'mmengine'):
        raise ModuleNotFoundError(name)
    return import_module(name)


def _refuse(*args: Any, **kwargs: Any) -> None:
    raise RuntimeError('its config asks to load another file.')


@contextmanager
def closed_registries() -> Iterator[None]:
    """Inside, only what is registered already can be built."""
    with (
        mock.patch.object(registry, 'get_object_from_string', lambda name: None),
        mock.patch.object(registry, 'import_module', _import_known),
        mock.patch.object(Config, 'fromfile', _refuse),
        mock.patch.object(torch, 'load', _refuse),
    ):
        yield
