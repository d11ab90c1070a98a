# MoQT+ on DINOv2 ViT-B, for a GPU. Nobody has trained this config on COD10K.
_base_ = 'moqt-plus_dinov2-s_cod10k.py'

model = dict(backbone=dict(backbone=dict(model_name='vit_base_patch14_dinov2.lvd142m')))
