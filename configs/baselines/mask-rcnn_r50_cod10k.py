_base_ = '../_base_/baseline_sgd.py'

from mmdet_moqt.baselines import stock_model

model = stock_model('mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py')
