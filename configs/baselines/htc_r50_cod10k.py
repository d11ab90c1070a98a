# Without the semantic branch, which needs stuff labels.
_base_ = '../_base_/baseline_sgd.py'

from mmdet_moqt.baselines import stock_model

model = stock_model('htc/htc-without-semantic_r50_fpn_1x_coco.py')
