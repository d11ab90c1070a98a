_base_ = 'moqt_swin-t_cod10k.py'

model = dict(backbone=dict(backbone=dict(model_name='swin_small_patch4_window7_224.ms_in1k')))
