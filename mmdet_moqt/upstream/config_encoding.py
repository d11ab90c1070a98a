"""Read configs that start with a UTF-8 byte order mark, as Python does and MMEngine does not."""

from typing import IO, Any

from mmengine.config import config


def _open(file: Any, mode: str = 'r', encoding: str | None = None, **kwargs: Any) -> IO[Any]:
    if (mode, encoding) == ('r', 'utf-8'):
        encoding = 'utf-8-sig'
    return open(file, mode, encoding=encoding, **kwargs)


def install() -> None:
    config.open = _open
