_base_ = '../_base_/baseline_sgd.py'

from mmdet_moqt.baselines import stock_model

model = stock_model('condinst/condinst_r50_fpn_ms-poly-90k_coco_instance.py')
optim_wrapper = dict(optimizer=dict(lr=0.01 / 8))
