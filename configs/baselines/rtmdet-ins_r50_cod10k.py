# RTMDet-Ins-l's neck and head on ResNet-50. For several GPUs, set sync_bn='torch'.
_base_ = '../_base_/baseline.py'

from mmdet_moqt.baselines import stock_model

model = stock_model(
    'rtmdet/rtmdet-ins_l_8xb32-300e_coco.py',
    neck=dict(
        type='ProjectedCSPNeXtPAFPN', in_channels=[256, 512, 1024, 2048], norm_cfg=dict(type='BN')
    ),
    bbox_head=dict(norm_cfg=dict(type='BN')),
)
# 4e-3 is for 256 images; AdamW's rate goes with the square root of the batch.
optim_wrapper = dict(
    optimizer=dict(lr=3.5e-4),
    clip_grad=None,
    paramwise_cfg=dict(bias_decay_mult=0.0, bypass_duplicate=True),
)
param_scheduler = dict(decay='cosine', warmup=0.01, final=0.05)
