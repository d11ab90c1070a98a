"""A synthetic camouflage set: textured shapes on a ground of matching texture."""

import json
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

CLASS_NAMES = ('blob', 'star')
_MIN_VISIBLE_SHARE = 0.7
_TRIES = 20


def _grain(rng: np.random.Generator, shape: tuple[int, int], angle: float) -> np.ndarray:
    """(H, W) noise of unit variance, streaked along `angle`."""
    rows, columns = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
    along = columns * np.cos(angle) + rows * np.sin(angle)
    across = rows * np.cos(angle) - columns * np.sin(angle)
    spectrum = np.fft.rfft2(rng.standard_normal(shape))
    noise = np.fft.irfft2(spectrum * np.exp(-((along / 0.05) ** 2) - (across / 0.25) ** 2), shape)
    return noise / noise.std()


def _silhouette(
    rng: np.random.Generator, shape: tuple[int, int], centre: np.ndarray, radius: float, label: int
) -> np.ndarray:
    """(H, W) mask of a rounded blob (label 0) or a five-armed star (label 1)."""
    angles = np.linspace(0, 2 * np.pi, 90, endpoint=False)
    lobes, depth = (5, 0.3) if label else (rng.integers(2, 4), 0.15)
    radii = radius * (1 + depth * np.sin(lobes * angles + rng.uniform(0, 2 * np.pi)))
    outline = centre + radii[:, None] * np.stack([np.cos(angles), np.sin(angles)], axis=1)
    mask = np.zeros(shape, np.uint8)
    cv2.fillPoly(mask, [outline.round().astype(np.int32)], (1,))
    return mask.astype(bool)


def draw_scene(
    rng: np.random.Generator,
    size: int | tuple[int, int],
    num_classes: int = 1,
    instances: int | None = None,
) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """Draw shapes, about half of them touching the one before.

    Args:
        size: The width and height, or else the longer side of an image of random proportions.
        instances: How many shapes; by default one to four.

    Returns:
        An (H, W, 3) RGB image, its (N, H, W) masks and N labels.
    """
    if isinstance(size, int):
        short_side = round(size * rng.uniform(0.75, 1))
        shape = (short_side, size) if rng.random() < 0.7 else (size, short_side)
    else:
        short_side, shape = min(size), (size[1], size[0])
    extent = np.array(shape[::-1])
    colour, contrast = rng.uniform(70, 170, 3), rng.uniform(16, 26, 3)
    ground_angle = rng.uniform(0, np.pi)
    image = colour + contrast * _grain(rng, shape, ground_angle)[..., None]

    masks: list[np.ndarray] = []
    labels: list[int] = []
    taken = np.zeros(shape, bool)
    centre, radius = extent / 2, 0.0
    scale = short_side * min(1, 2 / np.sqrt(instances or 1))  # Many shapes must still fit.
    for _ in range(_TRIES * instances if instances else rng.integers(1, 5)):
        if len(masks) == instances:
            break
        previous_radius, radius = radius, scale * rng.uniform(0.12, 0.22)
        if masks and rng.random() < 0.5:
            heading = rng.uniform(0, 2 * np.pi)
            step = 0.85 * (previous_radius + radius) * np.array([np.cos(heading), np.sin(heading)])
            centre = np.clip(centre + step, radius, extent - radius)
        else:
            centre = rng.uniform(radius, extent - radius)
        label = int(rng.integers(num_classes))
        whole = _silhouette(rng, shape, centre, radius, label)
        mask = whole & ~taken
        if mask.sum() < _MIN_VISIBLE_SHARE * whole.sum():
            continue
        grain = _grain(rng, shape, ground_angle + rng.uniform(0.2, 0.8) * np.pi)
        image[mask] = colour + rng.normal(0, 7, 3) + contrast * grain[mask, None]
        taken |= mask
        masks.append(mask)
        labels.append(label)
    return image.clip(0, 255).astype(np.uint8), np.stack(masks), labels


def write_synthetic_set(
    root: str | Path,
    splits: dict[str, int],
    size: int | tuple[int, int] = 160,
    num_classes: int = 1,
    seed: int = 0,
    instances: int | None = None,
) -> Path:
    """Write `<split>.json` and `<split>/images/` for each split name and image count."""
    root = Path(root)
    rng = np.random.default_rng(seed)
    categories = [{'id': i + 1, 'name': CLASS_NAMES[i]} for i in range(num_classes)]
    for split, count in splits.items():
        folder = root / split / 'images'
        folder.mkdir(parents=True, exist_ok=True)
        images: list[dict] = []
        annotations: list[dict] = []
        for image_id in range(1, count + 1):
            image, masks, labels = draw_scene(rng, size, num_classes, instances)
            name = f'{split}_{image_id:05d}.jpg'
            Image.fromarray(image).save(folder / name, quality=92)
            height, width = image.shape[:2]
            images.append({'id': image_id, 'file_name': name, 'height': height, 'width': width})
            for mask, label in zip(masks, labels, strict=True):
                rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
                annotations.append(
                    {
                        'id': len(annotations) + 1,
                        'image_id': image_id,
                        'category_id': label + 1,
                        'segmentation': {'size': rle['size'], 'counts': rle['counts'].decode()},
                        'area': int(mask.sum()),
                        'bbox': coco_mask.toBbox(rle).tolist(),
                        'iscrowd': 0,
                    }
                )
        coco = {'images': images, 'annotations': annotations, 'categories': categories}
        (root / f'{split}.json').write_text(json.dumps(coco), encoding='utf-8')
    return root
