"""Every patch to mmcv, mmengine and mmdet. Nothing outside this package patches them."""

from . import config_bases, mmcv_ops

mmcv_ops.install()
config_bases.install()
