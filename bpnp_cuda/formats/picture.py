"""What every file format provides."""

import abc
import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

MOST_PIXELS = 2**31


class UnreadableError(ValueError):
    """A decoder gave up on a file."""


def check_pixels(shape: Sequence[int]) -> None:
    if not 0 < math.prod(shape) <= MOST_PIXELS:
        size = "×".join(map(str, shape))
        raise ValueError(f"its header gives a size of {size}; a picture may have from 1 to {MOST_PIXELS:,} pixels")


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever a decoder raises on a bad file into a ValueError."""
    try:
        if path.stat().st_size == 0:
            raise ValueError("the file is empty")
        yield
    except (MemoryError, UnreadableError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise UnreadableError(f"it cannot be read: {error.strerror}") from error
        if type(error) is ValueError and _raised_here(error):
            raise
        raise UnreadableError(f"it is cut short or damaged ({str(error)[:200] or type(error).__name__})") from error


def _raised_here(error: BaseException) -> bool:
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    return trace is not None and trace.tb_frame.f_globals.get("__name__", "").startswith("bpnp_cuda.")


@dataclass(frozen=True)
class Frame:
    """One 2-D picture of a file."""

    pixels: np.ndarray  # (H, W, samples), as stored
    light: int  # how many samples are light; the rest, such as alpha, pass through
    colour: bool = False  # the first three samples are red, green and blue; other light is independent planes
    orientation: int = 1  # as in EXIF
    channel: int = 0  # where a stack keeps each channel in a frame of its own: which, and of how many
    channels: int = 1

    @classmethod
    def of_photo(cls, pixels: np.ndarray, orientation: int = 1) -> "Frame":
        """Grey or RGB, with or without alpha."""
        pixels = np.atleast_3d(pixels)
        colour = pixels.shape[2] >= 3
        return cls(pixels, 3 if colour else 1, colour, orientation)

    def displayed(self, pixels: np.ndarray) -> np.ndarray:
        """A view of an array that is laid out like this frame, turned as a viewer shows it."""
        pixels = pixels.swapaxes(0, 1) if self.orientation in (5, 6, 7, 8) else pixels
        return pixels[
            :: -1 if self.orientation in (3, 4, 7, 8) else 1, :: -1 if self.orientation in (2, 3, 6, 7) else 1
        ]


class Picture(abc.ABC):
    """An open file. Each format's module has a subclass `File(path, resources)`, which reads only the header."""

    path: Path
    frame_pixels: int  # of the largest frame
    frame_count = 1
    types: Sequence[str]  # what the output can hold
    wanted_type: str | None = None

    @abc.abstractmethod
    def decode(self) -> Iterator[Frame]: ...

    @abc.abstractmethod
    def write(self, file: BinaryIO, frames: Iterator[np.ndarray], suffix: str) -> None:
        """Writes this file again, with an (H, W, samples) array in place of each frame."""

    def frames(self) -> Iterator[Frame]:
        with reading(self.path):
            yield from self.decode()

    def output_type(self, stored: np.dtype) -> np.dtype:
        """The type asked for, or else the one that `deblur` returns, or else the stored one: the first that fits."""
        natural = stored.name if stored.kind == "f" or stored == np.uint8 else "float32"
        return np.dtype(next((name for name in (self.wanted_type, natural) if name in self.types), stored.name))


INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
ALL_TYPES = (*INTEGERS, "float16", "float32", "float64")
