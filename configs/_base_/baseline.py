# What the baselines share with MoQT: data, protocol, length of training and ImageNet weights.
_base_ = ['cod10k.py', 'schedule.py', 'runtime.py']

model = dict(
    data_preprocessor=dict(
        type='DetDataPreprocessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_size_divisor=32,
        pad_mask=True,
    ),
    backbone=dict(type='TimmBackbone', model_name='resnet50.tv_in1k', pretrained=True),
)

# MoQT's AdamW recipe is also Mask2Former's and DCNet's.
optim_wrapper = dict(
    paramwise_cfg=dict(custom_keys=dict(_delete_=True, backbone=dict(lr_mult=0.1)))
)
