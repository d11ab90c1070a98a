# MMDetection's SGD recipe. Its rates are for 16 images, so an eighth of them is for our 2.
_base_ = 'baseline.py'

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type='SGD', lr=0.02 / 8, momentum=0.9, weight_decay=1e-4),
    clip_grad=dict(max_norm=35),
    paramwise_cfg=None,
)
param_scheduler = dict(warmup=0.01)
