"""Image files as users hold them, read as upright 8-bit BGR."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image

from ..errors import UserError

MAX_PIXELS = 160_000_000
IMAGE_SUFFIXES = frozenset(
    {'.jpg', '.jpeg', '.jpe', '.jfif', '.png', '.bmp', '.tif', '.tiff', '.webp', '.gif'}
    | {'.avif', '.ppm', '.pgm'}
)
_END_MARKS = {'JPEG': b'\xff\xd9', 'MPO': b'\xff\xd9', 'PNG': b'IEND\xaeB`\x82'}


class ImageError(UserError):
    """An image file is missing, damaged or too large."""


class Header(NamedTuple):
    """An image's (height, width) as stored, and its EXIF orientation, 1 to 8."""

    stored: tuple[int, int]
    orientation: int

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored


def read_image(path: str | Path) -> np.ndarray:
    """Read any grey, palette, RGB(A), CMYK or 16-bit image as upright (H, W, 3) uint8 BGR."""
    with open_image(path) as (image, file):
        orientation = exif_orientation(image)
        deep_tiff = image.format == 'TIFF' and max(_tiff_tag(image, 'BitsPerSample') or [1]) > 8
        # OpenCV is faster and keeps 16-bit colour, but passes over truncation and guesses at CMYK.
        if deep_tiff or (
            image.format in _END_MARKS and image.mode != 'CMYK' and _ends(image, file)
        ):
            file.seek(0)
            depth = cv2.IMREAD_UNCHANGED if deep_tiff else cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            data = np.frombuffer(file.read(), np.uint8)
            pixels = cv2.imdecode(data, depth | cv2.IMREAD_IGNORE_ORIENTATION)
            if pixels is None:
                raise OSError('its pixels do not decode')
        elif image.mode.startswith(('I', 'F')):
            pixels = np.array(image)
        else:
            pixels = cv2.cvtColor(np.asarray(image.convert('RGB')), cv2.COLOR_RGB2BGR)
    pixels = to_8_bits(pixels)
    if pixels.ndim == 2:
        pixels = cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR)
    return turn_upright(pixels[..., :3], orientation)


def read_header(path: str | Path) -> Header:
    """Read an image's size and see that the file is whole, decoding only a doubtful one."""
    with open_image(path) as (image, file):
        header = Header((image.height, image.width), exif_orientation(image))
        if not _ends(image, file):
            image.load()
        return header


def turn_upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn stored (H, W, ...) pixels as an EXIF orientation tells viewers to."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def exif_orientation(image: Image.Image) -> int:
    # Not `getexif`, which decodes a whole PNG. Decoders turn a TIFF themselves.
    if 'exif' not in image.info or image.format == 'TIFF':
        return 1
    orientation = image.getexif().get(ExifTags.Base.Orientation)
    return int(orientation) if orientation in range(1, 9) else 1  # type: ignore[arg-type]


def list_images(folder: str | Path) -> list[str]:
    """The sorted names, relative to `folder`, of the images in it and in its subfolders."""
    return list_files(folder, IMAGE_SUFFIXES)


def list_files(folder: str | Path, suffixes: frozenset[str]) -> list[str]:
    names: list[str] = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not is_hidden(name)]
        prefix = Path(parent).relative_to(folder).as_posix() + '/'
        names += (
            prefix.removeprefix('./') + name
            for name in files
            if os.path.splitext(name)[1].lower() in suffixes and not is_hidden(name)
        )
    return sorted(names)


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the litter of an archiver, a notebook or a file manager."""
    return name.startswith('.') or name == '__MACOSX'


@contextmanager
def open_image(path: str | Path) -> Iterator[tuple[Image.Image, IO[bytes]]]:
    """Open an image within the pixel limit; any failure to decode it becomes an `ImageError`."""
    too_large = f'{path} has more than {MAX_PIXELS:,} pixels, the limit. Shrink it.'
    try:
        with open(path, 'rb') as file, Image.open(file) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ImageError(too_large)
            yield image, file
    except Image.DecompressionBombError:
        raise ImageError(too_large) from None
    except FileNotFoundError:
        raise ImageError(f'{path} is missing.') from None
    except Image.UnidentifiedImageError:
        raise ImageError(f'{path} is not an image of a known format. Replace it.') from None
    except (OSError, SyntaxError, ValueError, EOFError, cv2.error) as error:
        raise ImageError(f'{path} cannot be read ({error}). Replace it.') from None


def _tiff_tag(image: Image.Image, name: str) -> tuple[int, ...]:
    return image.tag_v2.get(ExifTags.Base[name], ())  # type: ignore[attr-defined]


def _ends(image: Image.Image, file: IO[bytes]) -> bool:
    """Whether the file plainly runs to the end that its format sets."""
    size = os.fstat(file.fileno()).st_size
    if image.format in _END_MARKS:
        mark = _END_MARKS[image.format]
        file.seek(max(0, size - 64))
        return file.read().rstrip(b'\0\r\n').endswith(mark)
    if image.format == 'BMP':
        file.seek(2)
        return int.from_bytes(file.read(4), 'little') == size
    if image.format == 'TIFF':
        strips = zip(
            *(_tiff_tag(image, t) for t in ('StripOffsets', 'StripByteCounts')), strict=False
        )
        return max(map(sum, strips), default=size + 1) <= size
    return image.format == 'WEBP'  # Opening one already parses all of it.


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    peak = float(pixels.max())
    # Cameras keep 10, 12 or 14 bits in a 16-bit file, which would otherwise load almost black.
    whites = (1,) * (pixels.dtype.kind == 'f') + (255, 1023, 4095, 16383, 65535, peak)
    white = next(white for white in whites if white >= peak)
    return (pixels.clip(0).astype(np.float32) * (255 / white)).round().astype(np.uint8)
