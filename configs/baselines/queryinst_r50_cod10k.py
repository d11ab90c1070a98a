_base_ = '../_base_/baseline.py'

from mmdet_moqt.baselines import stock_model

model = stock_model('queryinst/queryinst_r50_fpn_1x_coco.py')
# 1e-4 is for 16 images; AdamW's rate goes with the square root of the batch.
optim_wrapper = dict(optimizer=dict(lr=3.5e-5, weight_decay=1e-4), clip_grad=dict(max_norm=0.1))
param_scheduler = dict(warmup=0.01)
