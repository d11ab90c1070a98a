# FEFE wraps the backbone of another model, and nothing else changes.
_base_ = 'mask2former_r50_cod10k.py'

model = dict(backbone=dict(_delete_=True, type='FEFE', backbone=_base_.model.backbone))
# FEFE's own layers are new, and learn at the full rate.
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys={'_delete_': True, 'backbone.backbone': dict(lr_mult=0.1)})
)
