_base_ = '../_base_/baseline_sgd.py'

from mmdet_moqt.baselines import stock_model

model = stock_model('ms_rcnn/ms-rcnn_r50_fpn_1x_coco.py')
