"""Every baseline at a size that steps in a fraction of a second, with no download."""

import copy
from functools import cache

from mmdet.registry import MODELS
from mmengine.config import Config

from mmdet_moqt.baselines.scaling import scale_down
from mmdet_moqt.data.configure import model_parts
from mmdet_moqt.upstream.config_bases import config_dir

SUFFIX = '_r50_cod10k.py'
METHODS = sorted(p.name.removesuffix(SUFFIX) for p in config_dir().glob(f'baselines/*{SUFFIX}'))
SAFE_METHODS = [method for method in METHODS if method != 'mask2former-stock']
TINY_BACKBONE = dict(
    model_name='resnet18', pretrained=False, layers=(1, 1, 1, 1), channels=(8, 16, 16, 16)
)
_LIMITS = dict(
    num_layers=3,
    num_encoder_layers=2,
    num_decoder_layers=1,
    num_convs=1,
    stacked_convs=2,
    num_queries=10,
    num_proposals=10,
)


@cache
def _read(method):
    return Config.fromfile(config_dir() / 'baselines' / f'{method}{SUFFIX}')


def full_config(method):
    return copy.deepcopy(_read(method))


def small_config(method, size=64, backbone=TINY_BACKBONE, **scaling):
    """Narrow and shallow, with few queries."""
    cfg = scale_down(_read(method), size, backbone, width=64, **scaling)
    for part in model_parts(cfg.model):
        part.update({key: min(part[key], most) for key, most in _LIMITS.items() if key in part})
    if 'amplitude_backbone' in cfg.model and backbone is TINY_BACKBONE:
        cfg.model.amplitude_backbone.update(TINY_BACKBONE)
    return cfg


def small_model(method, options=None):
    cfg = small_config(method)
    cfg.merge_from_dict(options or {})
    model = MODELS.build(cfg.model)
    model.init_weights()
    return model
