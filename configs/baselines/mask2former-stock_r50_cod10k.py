# The peer that MoQT's speed is measured against: MMDetection's own classes throughout, with
# MoQT's 10 queries and 6 decoder layers. To compare accuracy, use mask2former_r50_cod10k.py.
_base_ = '../_base_/baseline.py'

from mmdet_moqt.baselines import stock_model

model = stock_model(
    'mask2former/mask2former_r50_8xb2-lsj-50e_coco.py',
    safe=False,
    panoptic_head=dict(num_queries=10, transformer_decoder=dict(num_layers=6)),
    test_cfg=dict(max_per_image=10),
)
model.backbone = dict(
    _delete_=True,
    type='ResNet',
    depth=50,
    norm_cfg=dict(type='BN', requires_grad=False),
    norm_eval=True,
    init_cfg=dict(type='Pretrained', checkpoint='timm://resnet50.tv_in1k'),
)
