"""Cuts a large picture into overlapping tiles. Each is solved with unseen borders, and its middle is kept."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

MOST_PIXELS = 2100**2
LEAST_OVERLAP = 48  # even


class Span(NamedTuple):
    """One axis of a tile. What is read may run past the ends of a circular picture."""

    read: range
    kept: range

    @property
    def inner(self) -> slice:
        """What is kept, within what is read."""
        return slice(self.kept.start - self.read.start, self.kept.stop - self.read.start)


class Tile(NamedTuple):
    rows: Span
    columns: Span

    @property
    def size(self) -> tuple[int, int]:
        return len(self.rows.read), len(self.columns.read)

    def read(self, y: Tensor) -> Tensor:
        for axis, (read, _) in enumerate(self, 2):
            if read.start >= 0 and read.stop <= y.shape[axis]:
                y = y.narrow(axis, read.start, len(read))
            else:
                index = torch.arange(read.start, read.stop, device=y.device) % y.shape[axis]
                y = y[:, :, index] if axis == 2 else y[..., index]
        return y

    def kept(self, out: Tensor) -> Tensor:
        return out[..., self.rows.kept.start : self.rows.kept.stop, self.columns.kept.start : self.columns.kept.stop]


def _spans(length: int, longest: int, radius: int, psf_length: int, circular: bool) -> list[Span]:
    overlap = LEAST_OVERLAP + 4 * radius
    count = math.ceil(length / max(longest, 8 * overlap, 2 * psf_length + 4))
    # Tiles start on even pixels, so that a half-resolution network sees the same grid in all of them.
    cuts = [length * i // count // 2 * 2 for i in range(count)] + [length]
    first, last = (-overlap, length + overlap) if circular else (0, length)
    return [
        Span(range(max(first, a - overlap), min(last, b + overlap)), range(a, b)) for a, b in itertools.pairwise(cuts)
    ]


def cut(height: int, width: int, reach: tuple[int, int], circular: bool, psf_size: Sequence[int]) -> list[Tile]:
    """The tiles of a picture whose PSF carries light `reach` pixels. One tile is the whole picture."""
    longest = max(math.isqrt(MOST_PIXELS), MOST_PIXELS // min(height, width))
    rows, columns = (
        _spans(height, longest, reach[0], psf_size[0], circular),
        _spans(width, longest, reach[1], psf_size[1], circular),
    )
    if len(rows) == len(columns) == 1:
        return [Tile(Span(range(height), range(height)), Span(range(width), range(width)))]
    return [Tile(*spans) for spans in itertools.product(rows, columns)]
