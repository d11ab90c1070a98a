# M, the number of experts in each MoQ layer, which the paper never states. 0 is no MoQ.
_base_ = '../moqt_r50_cod10k.py'

sweep = dict(grid={'model.head.num_experts': [0, 1, 2, 4, 8]})
