_base_ = '../moqt_r50_cod10k.py'

model = dict(head=dict(num_experts=0))
