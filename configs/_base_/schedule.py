# DCNet's recipe, since the paper states none: see docs/method.md.
train_cfg = dict(type='ResumableTrainLoop', max_iters=100000, val_interval=5000)
test_cfg = dict(type='TestLoop')

optim_wrapper = dict(
    type='GuardedOptimWrapper',
    optimizer=dict(type='AdamW', lr=1e-4, weight_decay=0.05),
    clip_grad=dict(max_norm=0.01),
    paramwise_cfg=dict(
        custom_keys={
            'backbone.backbone': dict(lr_mult=0.1),
            'relative_position_bias_table': dict(lr_mult=0.1, decay_mult=0.0),  # In Swin.
        },
        norm_decay_mult=0.0,
        embedding_decay_mult=0.0,
    ),
)

# Steps are fractions of the run. There are also `warmup=0.05` and `decay='cosine'`.
param_scheduler = dict(type='FractionalLR', by_epoch=False, steps=(0.7, 0.9), gamma=0.1)

auto_scale_lr = dict(enable=False, base_batch_size=2)
