"""One picture of a data set's samples: as annotated, and as the training pipeline gives them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np
from mmengine.config import Config
from mmengine.registry import DefaultScope
from PIL import Image, ImageDraw

from ..data import InstanceDataset
from ..data.configure import own_dataset
from ..data.images import read_image
from ..data.records import Annotations, Split
from ..data.rle import decode_masks
from ..errors import UserError

_TILE, _CAPTION, _COLUMNS = 224, 16, 6
_COLOURS = ((255, 64, 64), (0, 220, 255), (255, 230, 0), (80, 255, 80), (255, 90, 255))


def write_contact_sheet(sets: dict[Split, Annotations], cfg: Config, out: Path) -> None:
    """Draw a row for each split, and under that of `train` two rows through `cfg`'s pipeline."""
    tiles = []
    for split, annotations in sets.items():
        count = len(annotations.samples)
        chosen = np.random.default_rng(0).permutation(count)[:_COLUMNS].tolist()
        row = []
        for sample in (annotations.samples[index] for index in chosen):
            masks = (decode_masks([i.mask], sample.shape)[0] for i in sample.instances)
            row.append(_tile(read_image(sample.path), masks, f'{split.name}: {sample.name}'))
        tiles.append(row)
        if split.name == 'train':
            tiles += _augmented_rows(split, cfg, chosen)
    sheet = Image.new('RGB', (_COLUMNS * _TILE, len(tiles) * (_TILE + _CAPTION)))
    for y, row in enumerate(tiles):
        for x, tile in enumerate(row):
            sheet.paste(tile, (x * _TILE, y * (_TILE + _CAPTION)))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(out)
    except (OSError, ValueError) as error:
        raise UserError(f'{out} cannot be written: {error}') from None


def _augmented_rows(split: Split, cfg: Config, chosen: Sequence[int]) -> list[list[Image.Image]]:
    template = own_dataset(cfg, 'train')
    if template is None:
        raise UserError('The config has no training pipeline to show.')
    with DefaultScope.overwrite_default_scope('mmdet'):
        dataset = InstanceDataset([split.to_dict()], pipeline=template['pipeline'])
    rows: list[list[Image.Image]] = [[], []]
    for row in rows:
        for index in chosen:
            item = dataset[index]
            if 'inputs' in item:
                image = item['inputs'].permute(1, 2, 0).clamp(0, 255).byte().numpy()
                masks = item['data_samples'].gt_instances.masks
            else:  # A wrapper finishes this pipeline.
                image, masks = item['img'], item['gt_masks']
            row.append(_tile(image, masks.to_ndarray(), 'augmented'))
    return rows


def _tile(image: np.ndarray, masks: Iterable[np.ndarray], caption: str) -> Image.Image:
    """A BGR image, shrunk, with its (H, W) masks outlined and a caption below."""
    scale = (_TILE - 4) / max(image.shape[:2])
    size = max(1, round(image.shape[1] * scale)), max(1, round(image.shape[0] * scale))
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)[..., ::-1].copy()
    for number, mask in enumerate(masks):
        cover = cv2.resize(mask.astype(np.uint8) * 255, size, interpolation=cv2.INTER_AREA)
        inside = (cover > cover.max() // 2).view(np.uint8)
        outlines, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(small, outlines, -1, _COLOURS[number % len(_COLOURS)], 1)
    tile = Image.new('RGB', (_TILE, _TILE + _CAPTION))
    tile.paste(Image.fromarray(small), ((_TILE - size[0]) // 2, (_TILE - size[1]) // 2))
    ImageDraw.Draw(tile).text((3, _TILE), caption.encode('ascii', 'replace').decode()[:40])
    return tile
