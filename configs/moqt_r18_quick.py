# The paper's architecture, sized to train in minutes on a CPU. Give it data with `--data DIR`.
_base_ = 'moqt_r50_cod10k.py'

model = dict(
    backbone=dict(backbone=dict(model_name='resnet18.a1_in1k')),
    head=dict(embed_dims=96, num_layers=3),
)

train_dataloader = dict(
    batch_size=8,
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='LargeScaleJitter', size=256, ratio_range=(0.8, 1.5)),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackDetInputs'),
        ]
    ),
)
test_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(288, 288), keep_ratio=True),
            dict(type='PackDetInputs'),
        ]
    )
)

# 20 epochs of 800 images.
train_cfg = dict(max_iters=1990, val_interval=500)
optim_wrapper = dict(
    optimizer=dict(lr=5e-4),
    paramwise_cfg=dict(custom_keys={'backbone.backbone': dict(lr_mult=0.2)}),
)
param_scheduler = dict(decay='cosine', warmup=0.03)
auto_scale_lr = dict(base_batch_size=8)
default_hooks = dict(checkpoint=dict(interval=500))
