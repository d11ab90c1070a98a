_base_ = '../_base_/baseline.py'

from mmdet_moqt.baselines import stock_model

model = stock_model('mask2former/mask2former_r50_8xb2-lsj-50e_coco.py')
