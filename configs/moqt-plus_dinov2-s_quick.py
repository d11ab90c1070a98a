# MoQT+ on DINOv2 ViT-S, in under an hour on two cores with bf16. Give it data with `--data DIR`.
_base_ = 'moqt-plus_r18_quick.py'

model = dict(
    backbone=dict(backbone=dict(model_name='vit_small_patch14_dinov2.lvd142m', frozen_blocks=6))
)

train_dataloader = dict(
    batch_size=4,
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='LargeScaleJitter', size=384, ratio_range=(0.7, 1.8)),
            dict(type='YOLOXHSVRandomAug', hue_delta=15),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackDetInputs'),
        ]
    ),
)
test_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(512, 512), keep_ratio=True),
            dict(type='PackDetInputs'),
        ]
    )
)

# 25 epochs of 800 images.
train_cfg = dict(max_iters=5000, val_interval=2500)
optim_wrapper = dict(
    optimizer=dict(type='AdamW'),
    paramwise_cfg=dict(custom_keys={'backbone.backbone': dict(_delete_=True, lr_mult=0.04)}),
)
auto_scale_lr = dict(base_batch_size=4)
