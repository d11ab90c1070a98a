"""The config that a checkpoint carries, made safe to build from.

It is stored as data, yet MMEngine would still import and call whatever it names.
"""

import re
from importlib.util import find_spec
from typing import Any

from mmengine.config import Config

from ..errors import UserError
from .config import flatten

# What describes the model and its data. Imports, hooks and paths to write belong to the run.
_KEPT = re.compile(
    r'model|precision|unused_test|tta_model|\w+_pipeline|(train|val|test)_(dataloader|evaluator|cfg)'
)
# Arguments with which MMDetection's parts fetch, unpickle or execute something else.
_LOADERS = re.compile(r'teacher_config|teacher_ckpt|checkpoint_path|backend_args|file_client_args')
_CODE_SUFFIXES = ('.py', '.pkl', '.pickle')


def config_from_data(data: dict[str, Any], source: str) -> Config:
    """The model and data sections of `data`, or an error if they name code to run."""
    kept = {key: value for key, value in data.items() if _KEPT.fullmatch(str(key))}
    for key, value in flatten(kept).items():
        if isinstance(value, str) and not _is_harmless(key, value):
            raise UserError(
                f'The config in {source} has {key}={value!r}, and nothing that a checkpoint names '
                'is imported or run. If you trust it, use it with its config file.'
            )
    return Config({**kept, 'default_scope': 'mmdet'})


def _is_harmless(key: str, value: str) -> bool:
    name = key.rpartition('.')[2]
    if name == '_scope_':
        return value in ('mmdet', 'mmengine')
    if name == 'type' or name.endswith('_type'):
        # Registries import a name that they lack, and mmcv's NMS passes its type to `eval`.
        value = re.sub(r'^(mmdet|mmengine)\.', '', value)
        return value.isidentifier() and find_spec(value) is None
    return not (_LOADERS.search(key) or value.lower().endswith(_CODE_SUFFIXES))
