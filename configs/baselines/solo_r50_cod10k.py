_base_ = '../_base_/baseline_sgd.py'

from mmdet_moqt.baselines import stock_model

model = stock_model('solo/solo_r50_fpn_1x_coco.py')
optim_wrapper = dict(optimizer=dict(lr=0.01 / 8))
