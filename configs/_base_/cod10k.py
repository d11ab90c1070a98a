# The published protocol: train on COD10K's camouflaged images as one class, and score COD10K-Test
# and NC4K apart. docs/data.md lists the layouts that are found under `data_root`.
train_dataloader = dict(
    batch_size=2,
    sampler=dict(type='InfiniteSampler', shuffle=True),
    dataset=dict(
        type='InstanceDataset',
        data_root='data',
        splits=['train'],
        metainfo=dict(classes=['foreground']),
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='LoadAnnotations', with_bbox=True, with_mask=True),
            dict(type='LargeScaleJitter', size=1024, ratio_range=(0.1, 2.0)),
            dict(type='RandomFlip', prob=0.5),
            dict(type='PackDetInputs'),
        ],
    ),
)

test_dataloader = dict(
    batch_size=1,
    sampler=dict(type='DefaultSampler', shuffle=False),
    dataset=dict(
        type='InstanceDataset',
        data_root='data',
        splits=['COD10K', 'NC4K'],
        metainfo=dict(classes=['foreground']),
        test_mode=True,
        pipeline=[
            dict(type='LoadImageFromFile'),
            dict(type='Resize', scale=(1024, 1024), keep_ratio=True),
            dict(type='PackDetInputs'),
        ],
    ),
)
test_evaluator = dict(type='InstanceMetric')

# The protocol has no validation set, and a test set must not select anything.
val_dataloader = None
val_evaluator = None
val_cfg = None
