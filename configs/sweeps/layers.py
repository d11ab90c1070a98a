# The paper's sweep over L, the number of decoder layers.
_base_ = '../moqt_r50_cod10k.py'

sweep = dict(grid={'model.head.num_layers': [2, 4, 6, 8, 10, 12]})
