# What `make demo` trains on the synthetic set: the quick config, smaller still.
_base_ = 'moqt_r18_quick.py'

train_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='LargeScaleJitter', size=160, ratio_range=(0.9, 1.2)),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackDetInputs'),
        ]
    )
)
test_dataloader = dict(
    dataset=dict(
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(160, 160), keep_ratio=True),
            dict(type='PackDetInputs'),
        ]
    )
)

# A slow machine takes fewer steps, and no longer.
train_cfg = dict(max_iters=1000, max_minutes=4)
