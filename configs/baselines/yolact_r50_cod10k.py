_base_ = '../_base_/baseline_sgd.py'

from mmdet_moqt.baselines import stock_model

# The stock anchors are laid out for 550×550 inputs alone.
model = stock_model(
    'yolact/yolact_r50_1xb8-55e_coco.py',
    bbox_head=dict(
        anchor_generator=dict(
            _delete_=True,
            type='AnchorGenerator',
            scales=[3 * 1024 / 550],
            ratios=[0.5, 1.0, 2.0],
            strides=[8, 16, 32, 64, 128],
            center_offset=0.5,
        )
    ),
)
optim_wrapper = dict(optimizer=dict(lr=1e-3 / 4, weight_decay=5e-4))  # 1e-3 is for 8 images.
