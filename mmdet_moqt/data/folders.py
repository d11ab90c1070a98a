"""Looking around in a data folder, for `layouts`."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from .images import IMAGE_SUFFIXES, is_hidden
from .records import DataError, Split

IMAGE_DIR_KEY = 'image_dir'  # Under "info", where `prepare_data` says where the images are.
IMAGE_DIRS = ('images', 'image', 'imgs', 'img', 'jpegimages')
_INSTANCE_DIRS = ('gt_instance', 'instance', 'instances', 'segmentationobject')
_MASK_DIRS = ('masks', 'mask', 'gt', 'gts', 'gt_object', 'ground_truth', 'labels', 'annotations')
_USUAL_SPLITS = ('train', 'val', 'valid', 'validation', 'test')


def make_split(name: str, images: Path, annotations: Path, format: str | None = None) -> Split:
    format = format or ('masks' if annotations.is_dir() else 'coco')
    kind = 'instance' if format == 'masks' and annotations.name.lower() in _INSTANCE_DIRS else None
    return Split(_split_name(name), str(images), str(annotations), format, mask_kind=kind)


def mask_pairs(folder: Path, name: str) -> list[Split]:
    """The readings of a folder that holds an image folder and mask folders."""
    images = child(folder, IMAGE_DIRS)
    for names in (_INSTANCE_DIRS, _MASK_DIRS) if images else ():
        masks = [f for f in folders(folder) if f.name.lower() in names and holds(f, IMAGE_SUFFIXES)]
        if images and masks:
            return [make_split(name, images, mask_dir) for mask_dir in masks]
    return []


def yolo_pairs(folder: Path, name: str) -> list[Split]:
    images, labels = child(folder, IMAGE_DIRS), child(folder, ['labels'])
    if images and labels and holds(labels, frozenset({'.txt'})):
        return [make_split(name, images, labels, 'yolo')]
    return []


def parallel_folders(root: Path, pairs: Callable[[Path, str], list[Split]]) -> Iterator[Split]:
    """Splits as `<split>/images`, as `images/<split>`, or one named for a `root` with `images`."""
    for folder in folders(root):
        yield from pairs(folder, folder.name)
    for whole in pairs(root, root.name):
        parts = folders(Path(whole.images))
        if not any(_split_name(part.name) in _USUAL_SPLITS for part in parts):
            yield whole
            continue
        for part in parts:
            if (labels := Path(whole.annotations, part.name)).is_dir():
                name = _split_name(part.name)
                yield replace(whole, name=name, images=str(part), annotations=str(labels))


def sniff(file: Path) -> tuple[bool, Path | None]:
    """Whether a json file starts like a COCO file, and the image folder that it states."""
    start = head(file)
    text = start.decode(json.detect_encoding(start), 'ignore').lstrip()
    is_coco = text.startswith('{') and re.search(
        r'"(images|annotations|categories)"\s*:\s*\[', text
    )
    stated = re.search(
        rf'"{IMAGE_DIR_KEY}"\s*:\s*("([^"\\]|\\["\\/]|\\u[0-9a-f]{{4}})*")', text[:4096]
    )
    folder = stated and (file.resolve().parent / json.loads(stated[1], strict=False)).resolve()
    return bool(is_coco), folder if folder and folder.is_dir() else None


def head(file: Path) -> bytes:
    try:
        with file.open('rb') as stream:
            return stream.read(1 << 18)
    except OSError as error:
        raise DataError(f'{file} cannot be read: {error.strerror}.') from None


def folders(parent: Path, prefix: str = '') -> list[Path]:
    entries = _entries(parent)
    return [Path(e) for e in entries if e.name.lower().startswith(prefix) and e.is_dir()]


def files(parent: Path, *suffixes: str) -> list[Path]:
    return [Path(e) for e in _entries(parent) if e.name.lower().endswith(suffixes) and e.is_file()]


def child(parent: Path, names: Sequence[str]) -> Path | None:
    """The first subfolder with one of these lower-case names, in any case."""
    found = folders(parent)
    return next((folder for name in names for folder in found if folder.name.lower() == name), None)


def first_existing(paths: Iterable[Path]) -> Path | None:
    return next((path for path in paths if path.exists()), None)


def holds(folder: Path, suffixes: frozenset[str]) -> bool:
    names = (name for _, _, names in os.walk(folder, followlinks=True) for name in names)
    return any(os.path.splitext(name)[1].lower() in suffixes for name in names)


def _entries(parent: Path) -> list[os.DirEntry]:
    try:
        return sorted(
            (e for e in os.scandir(parent) if not is_hidden(e.name)), key=lambda e: e.name
        )
    except OSError:  # Absent, or closed to us as lost+found is.
        return []


def _split_name(name: str) -> str:
    plain = re.sub(r'20\d\d$', '', name.lower()).replace('training', 'train')
    return plain if plain in _USUAL_SPLITS else name
