# MoQT+ on DINOv2 ViT-L, for a GPU. Nobody has trained this config on COD10K.
_base_ = 'moqt-plus_dinov2-s_cod10k.py'

model = dict(
    backbone=dict(backbone=dict(model_name='vit_large_patch14_dinov2.lvd142m', frozen_blocks=12))
)
optim_wrapper = dict(paramwise_cfg=dict(custom_keys={'backbone.backbone': dict(lr_mult=0.05)}))
