_base_ = 'moqt_r50_cod10k.py'

model = dict(
    backbone=dict(
        backbone=dict(
            model_name='swin_tiny_patch4_window7_224.ms_in1k',
            out_norm=True,
            drop_path_rate=0.3,
            # Any input size, with shifted windows in the last stage too.
            strict_img_size=False,
            always_partition=True,
        )
    )
)
