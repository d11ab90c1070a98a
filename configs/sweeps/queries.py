# The paper sweeps N, the number of queries, from 10 to 40. The steps between are ours.
_base_ = '../moqt_r50_cod10k.py'

sweep = dict(grid={'model.head.num_queries': [10, 20, 30, 40]})
