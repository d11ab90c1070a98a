_base_ = '../_base_/baseline.py'

from mmdet_moqt.baselines import stock_model

model = stock_model(
    'maskformer/maskformer_r50_ms-16xb1-75e_coco.py',
    test_cfg=dict(instance_on=True, panoptic_on=False),
)
optim_wrapper = dict(optimizer=dict(weight_decay=1e-4))
