_base_ = '../moqt_r50_cod10k.py'

model = dict(backbone=dict(crm=False))
