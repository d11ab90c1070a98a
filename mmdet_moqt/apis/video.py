"""Video files, a frame at a time."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from ..data.images import ImageError
from ..errors import UserError

_FALLBACK_RATE = 25.0
# Some containers state a duration in place of a count, which is then only roughly right.
_WHOLE_SHARE = 0.9


class Video:
    """The upright BGR frames of a file. Iterating raises `ImageError` where they end early."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._capture = cv2.VideoCapture(_as_text(path), cv2.CAP_FFMPEG)
        self._capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        self.count = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)
        rate = self._capture.get(cv2.CAP_PROP_FPS)
        # MPEG-4 states a rate as a fraction with at most 16 bits above the line.
        self.rate = round(rate, 2) if 0.01 <= rate <= 600 else _FALLBACK_RATE

    def __iter__(self) -> Iterator[np.ndarray]:
        read = 0
        try:
            while (frame := self._capture.read())[0]:
                read += 1
                yield frame[1]
        finally:
            self._capture.release()
        if not read:
            raise ImageError(f'{self.path} is not a video that can be read. Replace it.')
        if read < _WHOLE_SHARE * self.count - 1:
            raise ImageError(f'{self.path} ends after {read} of its {self.count} frames.')


class VideoWriter:
    """An MPEG-4 file with the size of its first frame."""

    def __init__(self, path: Path, rate: float, size: tuple[int, ...]) -> None:
        # The codec takes only even sides, and OpenCV would crop the others.
        self._size = tuple(side + side % 2 for side in size[1::-1])
        codec = cv2.VideoWriter.fourcc(*'mp4v')
        name = _as_text(path)
        self._writer = cv2.VideoWriter(name, cv2.CAP_FFMPEG, codec, rate, self._size)
        if not self._writer.isOpened():
            raise UserError(f'Cannot write the video {path}.')

    def write(self, frame: np.ndarray) -> None:
        self._writer.write(cv2.resize(frame, self._size, interpolation=cv2.INTER_NEAREST))

    def close(self) -> None:
        self._writer.release()


def _as_text(path: str | Path) -> str:
    try:
        return str(path).encode().decode()
    except UnicodeError:  # It would crash OpenCV.
        raise ImageError(f'The path of the video {path!r} is not UTF-8. Rename it.') from None
