"""Giving one config the optimiser, schedule and batch size of another."""

import copy

from mmengine.config import Config


def adopt_recipe(cfg: Config, recipe: Config) -> None:
    """Change `cfg` in place. It keeps its gradient clipping, which suits the scale of its loss."""
    recipe = copy.deepcopy(recipe)
    rules = recipe.optim_wrapper.get('paramwise_cfg') or {}
    backbone_rule = rules.get('custom_keys', {}).get(_backbone_key(recipe), {})
    slowed = {'lr_mult': 1.0, **backbone_rule}
    own = (cfg.optim_wrapper.get('paramwise_cfg') or {}).get('custom_keys', {})
    # What a model already trains slowly, such as a second pretrained network, follows its backbone.
    keys = {k: {**r, **slowed} if r.get('lr_mult', 1) < 1 else r for k, r in own.items()}
    keys[_backbone_key(cfg)] = {**keys.get(_backbone_key(cfg), {}), **slowed}
    cfg.optim_wrapper.optimizer = recipe.optim_wrapper.optimizer
    cfg.optim_wrapper.paramwise_cfg = {**rules, 'custom_keys': keys, 'bypass_duplicate': True}
    cfg.optim_wrapper.accumulative_counts = recipe.optim_wrapper.get('accumulative_counts', 1)
    cfg.train_dataloader.batch_size = recipe.train_dataloader.batch_size
    for key in ('param_scheduler', 'train_cfg', 'auto_scale_lr'):
        cfg[key] = recipe.get(key)


def _backbone_key(cfg: Config) -> str:
    return 'backbone.backbone' if 'backbone' in cfg.model.get('backbone', {}) else 'backbone'
