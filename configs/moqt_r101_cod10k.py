_base_ = 'moqt_r50_cod10k.py'

model = dict(backbone=dict(backbone=dict(model_name='resnet101.tv_in1k')))
