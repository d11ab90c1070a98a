# Not the paper's model: a half-size contour pass without gradients, and a narrower decoder.
# docs/performance.md gives the gain in speed and the cost in AP.
_base_ = 'moqt_r50_cod10k.py'

model = dict(backbone=dict(contour_scale=0.5, contour_grad=False), head=dict(embed_dims=128))
