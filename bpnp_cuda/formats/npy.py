"""NumPy's `.npy`, in the layouts that `deblur` reads: HW, HWC, NHW and NHWC."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bpnp_cuda.formats.picture import ALL_TYPES, Frame, Picture, check_pixels

# The header goes through `ast`, which in some Pythons fails if a second thread enters it during a garbage collection.
_parsing = threading.Lock()


def mapped(path: Path) -> np.ndarray:
    """The array, mapped and not read. Objects are refused, so nothing is unpickled."""
    with _parsing, np.errstate(over="ignore"):
        array = np.lib.format.open_memmap(path, "r")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype}; save real numbers")
    return array


class File(Picture):
    types = ALL_TYPES

    def __init__(self, path: Path, resources: contextlib.ExitStack) -> None:
        self.path, self.shape = path, mapped(path).shape
        if len(self.shape) not in (2, 3, 4) or 0 in self.shape:
            raise ValueError(f"its shape is {self.shape}, which fits no layout; save HW, HWC, NHW or NHWC")
        self.stacked = len(self.shape) == 4 or (len(self.shape) == 3 and self.shape[2] > 4)
        height, width = self.shape[self.stacked :][:2]
        check_pixels((height, width))
        self.frame_pixels, self.frame_count = height * width, self.shape[0] if self.stacked else 1

    def decode(self) -> Iterator[Frame]:
        for index in range(self.shape[0]) if self.stacked else [...]:
            pixels = np.atleast_3d(np.array(mapped(self.path)[index]))  # mapped anew, so that read pages are let go
            samples = pixels.shape[2]
            is_photo = samples == 3 or (samples == 4 and pixels.dtype == np.uint8)
            yield Frame.of_photo(pixels) if is_photo else Frame(pixels, samples)

    def write(self, file: BinaryIO, frames: Iterator[np.ndarray], suffix: str) -> None:
        for index, pixels in enumerate(frames):
            if index == 0:
                header = {"descr": pixels.dtype.str, "fortran_order": False, "shape": self.shape}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(np.ascontiguousarray(pixels).data)
