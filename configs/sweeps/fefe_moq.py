# FEFE × MoQ. The first row has neither, so that each difference in AP is what a part adds.
_base_ = '../moqt_r50_cod10k.py'

sweep = dict(
    grid={
        # 'on' is the config as it stands.
        'FEFE': {'off': {'model.backbone.crm': False, 'model.backbone.cem': False}, 'on': {}},
        'MoQ': {'off': {'model.head.num_experts': 0}, 'on': {}},
    },
    seeds=[0, 1, 2],
)
