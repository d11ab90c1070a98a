"""Finding the splits in a data folder."""

from pathlib import Path

from .records import DataError, Split


def find_splits(root: str | Path) -> list[Split]:
    root = Path(root).expanduser().absolute()
    splits = [
        Split(file.stem, str(root / file.stem / 'images'), str(file))
        for file in sorted(root.glob('*.json'))
        if (root / file.stem / 'images').is_dir()
    ]
    if not splits:
        raise DataError(f'{root} holds no data set.')
    return splits


def find_named_splits(root: str | Path, names: list[str]) -> list[Split]:
    return [split for split in find_splits(root) if split.name in names]
