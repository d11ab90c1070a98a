"""Finding the splits in a data folder. `LAYOUTS` is the table of all that we know."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmengine.logging import print_log

from . import folders as look
from .images import IMAGE_SUFFIXES
from .records import DataError, Split

# Split, image folders, annotations. In one download the first that exists wins: the files that
# published results use, then the official ones.
_COD10K_FILES = (
    ('train', ('Train/Image', 'Train_Image_CAM'), 'annotations/train_instance.json'),
    ('train', ('Train/Image',), 'Train/CAM_Instance_Train.json'),
    ('train', ('Train/Image',), 'Train/GT_Instance'),
    ('COD10K', ('Test/Image', 'Test_Image_CAM'), 'annotations/test2026.json'),
    ('COD10K', ('Test/Image',), 'Test/CAM_Instance_Test.json'),
    ('COD10K', ('Test/Image',), 'Test/GT_Instance'),
    ('NC4K', ('Imgs', 'test/image'), 'nc4k_test.json'),
    ('NC4K', ('Imgs',), 'Instance'),
)
_COD10K_HELP = """\
COD10K and NC4K go here, or name another folder with --data:
    {root}/COD10K-v3/Train/Image/
    {root}/COD10K-v3/Test/Image/
    {root}/COD10K-v3/annotations/train_instance.json
    {root}/COD10K-v3/annotations/test2026.json
    {root}/NC4K/Imgs/
    {root}/NC4K/nc4k_test.json
    The README of https://github.com/PJLallen/OSFormer links the images and the three json files.
    The official, DCNet and SINet layouts work too: see docs/data.md."""


def _cod10k(root: Path) -> Iterator[Split]:
    downloads = [root, *look.folders(root, 'cod10k'), *look.folders(root, 'nc4k')]
    downloads += [
        inner for outer in downloads[1:] for inner in look.folders(outer, outer.name.lower())
    ]
    downloads += look.folders(root / 'TestDataset', 'nc4k')
    splits: dict[tuple[Path, str], Split] = {}
    for folder in downloads:
        for name, image_dirs, labels in _COD10K_FILES:
            is_json = labels.endswith('.json')
            images = look.first_existing(folder / image_dir for image_dir in image_dirs)
            plainly_it = is_json or (images and (name != 'NC4K' or 'nc4k' in folder.name.lower()))
            if (folder / labels).exists() and plainly_it:
                split = look.make_split(name, images or folder / image_dirs[0], folder / labels)
                splits.setdefault((folder, name), split)
    # SINet's layout, which polyp sets also use.
    trains = (root / name for name in ('TrainDataset', 'TrainValDataset'))
    sinet = [split for folder in trains for split in look.mask_pairs(folder, 'train')]
    for folder in look.folders(root / 'TestDataset'):
        sinet += look.mask_pairs(folder, folder.name)
    found = list(dict.fromkeys([*splits.values(), *sinet]))
    with_json = {split.name for split in found if split.format == 'coco'}
    found = [s for s in found if s.format == 'coco' or s.name not in with_json]
    return (replace(split, cod10k=True) for split in found)


def _coco(root: Path) -> Iterator[Split]:
    for file in look.files(root / 'annotations', '.json'):
        if match := re.fullmatch(r'instances_(\w+?)(20\d\d)', file.stem):
            folder = match[1] + match[2]
            if images := look.first_existing([root / folder, root / 'images' / folder]):
                yield look.make_split(match[1], images, file)


def _roboflow(root: Path) -> Iterator[Split]:
    for folder in look.folders(root):
        if (file := folder / '_annotations.coco.json').is_file():
            yield look.make_split(folder.name, look.child(folder, look.IMAGE_DIRS) or folder, file)


def _json_files(root: Path) -> Iterator[Split]:
    shared = look.child(root, look.IMAGE_DIRS)
    for file in (*look.files(root, '.json'), *look.files(root / 'annotations', '.json')):
        name = re.sub(r'^instances_|[-_.](coco|instances?|annotations?)$', '', file.stem)
        folder = look.child(root, [name.lower()])
        own = folder and look.child(folder, look.IMAGE_DIRS)
        is_coco, stated = look.sniff(file)
        if is_coco or own:
            folder = None if folder == file.parent else folder
            within = shared and look.child(shared, [name.lower()])
            unsplit = name.lower() in (
                'annotations',
                '_annotations',
                'instances',
                'default',
                'coco',
            )
            images = stated or own or folder or within or shared or root
            yield look.make_split(root.name if unsplit else name, images, file)
    for folder in look.folders(root):
        files = look.files(folder, '.json') if folder.name != 'annotations' else []
        for file in files if len(files) <= 5 else ():  # More are one for each image.
            is_coco, stated = look.sniff(file)
            beside = folder if look.files(folder, *IMAGE_SUFFIXES) else None
            if is_coco and (found := stated or look.child(folder, look.IMAGE_DIRS) or beside):
                yield look.make_split(root.name if folder == shared else folder.name, found, file)


def _yolo(root: Path) -> Iterator[Split]:
    splits = list(look.parallel_folders(root, look.yolo_pairs))
    yamls = [*look.files(root, '.yaml'), *look.files(root, '.yml')] if splits else []
    yamls = [file for file in yamls if b'names' in look.head(file)]
    yamls = [file for file in yamls if file.stem == 'data'] or yamls
    if len(yamls) > 1:
        raise DataError(
            f'Both {yamls[0]} and {yamls[1]} name classes. Call the right one data.yaml.'
        )
    for split in splits:
        places = (root, root / 'labels', Path(split.annotations))
        names = look.first_existing([*yamls, *(place / 'classes.txt' for place in places)])
        yield replace(split, names=str(names) if names else None)


def _mask_folders(root: Path) -> Iterator[Split]:
    return look.parallel_folders(root, look.mask_pairs)


class Layout(NamedTuple):
    name: str
    rank: int  # The lowest that fits a folder wins.
    find: Callable[[Path], Iterable[Split]]


LAYOUTS = (
    Layout('COD10K and NC4K', 0, _cod10k),
    Layout("COCO's own", 0, _coco),
    Layout('Roboflow COCO', 0, _roboflow),
    Layout('COCO files', 1, _json_files),
    Layout('YOLO labels', 2, _yolo),
    Layout('mask folders', 3, _mask_folders),
)


def find_splits(root: str | Path) -> list[Split]:
    """The splits in a data folder, `train` first, with absolute paths. Raises `DataError`."""
    root = Path(os.path.abspath(os.path.expanduser(root)))
    if not root.is_dir():
        raise DataError(f'{root} is not a folder.' if root.exists() else f'{root} does not exist.')
    readings = [(layout, list(layout.find(root))) for layout in LAYOUTS]
    readings = [(layout, splits) for layout, splits in readings if splits]
    if not readings:
        raise DataError(_nothing_found(root))
    (layout, splits), *others = readings
    if others and others[0][0].rank == layout.rank:
        raise _tie(root, (layout.name, splits[0]), (others[0][0].name, others[0][1][0]))
    _refuse_twins(root, layout.name, splits)
    print_log(f'Found in {root}, as {layout.name}: {", ".join(s.name for s in splits)}', 'current')
    used = {part for s in splits for part in (s.name, s.images, s.annotations)}
    for other, unused in others:
        for split in unused:
            if used.isdisjoint((split.name, split.images, split.annotations)):
                _warn(
                    f'Not used, since {layout.name} come before {other.name}: {split.annotations}'
                )
    if any(split.name == 'COD10K' for split in splits):
        _warn_of_missing(root, ['NC4K'], splits)
    return sorted(splits, key=lambda split: split.name != 'train')


def find_named_splits(root: str | Path, names: Sequence[str]) -> list[Split]:
    """The splits that a config names. Of several, an absent one is left out, with a warning."""
    root = Path(root)
    if not set(names) <= {name for name, _, _ in _COD10K_FILES}:
        found = find_splits(root)
    elif not (found := list(_cod10k(root))):
        raise DataError(_COD10K_HELP.format(root=root))
    splits = [split for name in names for split in found if split.name == name]
    _refuse_twins(root, 'a download', splits)
    if not splits:
        hint = _COD10K_HELP.format(root=root) if found[0].cod10k else ''
        raise DataError(f'{root} has {[s.name for s in found]}, but none of {list(names)}. {hint}')
    _warn_of_missing(root, names, splits)
    return splits


def _warn_of_missing(root: Path, names: Sequence[str], splits: list[Split]) -> None:
    for name in names:
        if all(split.name != name for split in splits):
            _warn(f'{name} was not found in {root}, so it is not scored. See docs/data.md.')


def _warn(message: str) -> None:
    print_log(message, 'current', logging.WARNING)


def _nothing_found(root: Path) -> str:
    inner = [f for f in look.folders(root) if any(list(layout.find(f)) for layout in LAYOUTS)]
    hint = f' Did you mean {inner[0]}?' if inner else ''
    return (
        f'No data set was found in {root}.{hint} For each split, such as train and val, it needs '
        '<split>/images/ with <split>.json (COCO), <split>/labels/ (YOLO) or <split>/masks/. '
        'docs/data.md lists every layout, and the json files that a COD10K download needs.'
    )


def _refuse_twins(root: Path, layout: str, splits: list[Split]) -> None:
    first: dict[str, Split] = {}
    for split in splits:
        if first.setdefault(split.name, split) != split:
            raise _tie(root, (layout, first[split.name]), (layout, split))


def _tie(root: Path, *readings: tuple[str, Split]) -> DataError:
    lines = [
        f'\n  - as {name}: {s.name} from {s.annotations} and {s.images}' for name, s in readings
    ]
    remedy = '\nMove one away, or name a folder that holds only one.'
    return DataError(f'{root} can be read in two ways:{"".join(lines)}{remedy}')
