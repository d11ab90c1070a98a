Collections:
  - Name: MoQT
    README: README.md

Models:
  - Name: moqt-fast_r50_cod10k
    In Collection: MoQT
    Config: configs/moqt-fast_r50_cod10k.py
  - Name: moqt-plus_dinov2-b_cod10k
    In Collection: MoQT
    Config: configs/moqt-plus_dinov2-b_cod10k.py
  - Name: moqt-plus_dinov2-l_cod10k
    In Collection: MoQT
    Config: configs/moqt-plus_dinov2-l_cod10k.py
  - Name: moqt-plus_dinov2-s_cod10k
    In Collection: MoQT
    Config: configs/moqt-plus_dinov2-s_cod10k.py
  - Name: moqt-plus_dinov2-s_quick
    In Collection: MoQT
    Config: configs/moqt-plus_dinov2-s_quick.py
  - Name: moqt-plus_r18_quick
    In Collection: MoQT
    Config: configs/moqt-plus_r18_quick.py
  - Name: moqt-plus_r50_cod10k
    In Collection: MoQT
    Config: configs/moqt-plus_r50_cod10k.py
  - Name: moqt_r101_cod10k
    In Collection: MoQT
    Config: configs/moqt_r101_cod10k.py
  - Name: moqt_r18_demo
    In Collection: MoQT
    Config: configs/moqt_r18_demo.py
  - Name: moqt_r18_quick
    In Collection: MoQT
    Config: configs/moqt_r18_quick.py
  - Name: moqt_r50_cod10k
    In Collection: MoQT
    Config: configs/moqt_r50_cod10k.py
  - Name: moqt_swin-s_cod10k
    In Collection: MoQT
    Config: configs/moqt_swin-s_cod10k.py
  - Name: moqt_swin-t_cod10k
    In Collection: MoQT
    Config: configs/moqt_swin-t_cod10k.py
  - Name: moqt_r50_no-cem_cod10k
    In Collection: MoQT
    Config: configs/ablations/moqt_r50_no-cem_cod10k.py
  - Name: moqt_r50_no-crm_cod10k
    In Collection: MoQT
    Config: configs/ablations/moqt_r50_no-crm_cod10k.py
  - Name: moqt_r50_no-fefe_cod10k
    In Collection: MoQT
    Config: configs/ablations/moqt_r50_no-fefe_cod10k.py
  - Name: moqt_r50_no-moq_cod10k
    In Collection: MoQT
    Config: configs/ablations/moqt_r50_no-moq_cod10k.py
