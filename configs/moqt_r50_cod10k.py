# The paper's model and the full recipe, on ResNet-50.
_base_ = ['_base_/moqt.py', '_base_/cod10k.py', '_base_/schedule.py', '_base_/runtime.py']
