# What `mim search mmdet_moqt` lists. No weights are published, so no entry has weights or results.
Import:
  - configs/metafile.yml
  - configs/baselines/metafile.yml
