# The paper sweeps β, the dice loss's weight, from 0.1 to 2. The steps between are ours.
_base_ = '../moqt_r50_cod10k.py'

sweep = dict(grid={'model.head.loss_dice.loss_weight': [0.1, 0.5, 1.0, 1.5, 2.0]})
