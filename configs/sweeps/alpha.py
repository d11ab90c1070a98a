# The paper sweeps α, the focal loss's weight, and finds 20 best. The other values are ours.
_base_ = '../moqt_r50_cod10k.py'

sweep = dict(grid={'model.head.loss_mask.loss_weight': [5.0, 10.0, 20.0, 30.0, 40.0]})
