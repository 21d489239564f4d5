"""FITS through Astropy. The science images are replaced; tables, masks and error maps are copied byte for byte."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from bpnp_cuda.formats.picture import Frame, Picture, check_pixels

_BLOCK = 2880
_SCIENCE = ("", "PRIMARY", "SCI", "IMAGE")
_STALE = ("BSCALE", "BZERO", "BLANK", "CHECKSUM", "DATASUM", "DATAMIN", "DATAMAX")


class File(Picture):
    types = ("uint8", "int16", "uint16", "int32", "int64", "float32", "float64")

    def __init__(self, path: Path, resources: contextlib.ExitStack) -> None:
        try:
            from astropy.io import fits
        except ImportError:
            raise ValueError("FITS needs Astropy; run `pip install astropy`") from None
        self.path, self.units = path, resources.enter_context(fits.open(path, memmap=False))
        images = [unit for unit in self.units if unit.is_image and len(unit.shape) >= 2]
        if not images:
            raise ValueError("it holds no image")
        family = images[0].name.rstrip("0123456789")  # CCD1, CCD2 and so on
        self.images = [unit for unit in images if unit.name.rstrip("0123456789") in (family, *_SCIENCE)]
        self.headers = [unit.header.copy() for unit in self.images]
        for unit in self.images:
            check_pixels(unit.shape[-2:])
        self.frame_pixels = max(math.prod(unit.shape[-2:]) for unit in self.images)
        self.frame_count = sum(math.prod(unit.shape[:-2]) for unit in self.images)
        last = self.units[-1].fileinfo()
        if last["datLoc"] + last["datSpan"] - _BLOCK >= path.stat().st_size:
            raise EOFError(f"it ends at byte {path.stat().st_size:,}")

    def decode(self) -> Iterator[Frame]:
        for unit in self.images:
            for index in np.ndindex(unit.shape[:-2]):
                yield Frame(np.asarray(unit.section[(*index, slice(None), slice(None))])[..., None], 1)

    def write(self, file: BinaryIO, frames: Iterator[np.ndarray], suffix: str) -> None:
        for unit in self.units:
            if unit in self.images:
                self._write_image(file, self.images.index(unit), frames)
            else:
                place = unit.fileinfo()
                with self.path.open("rb") as source:
                    source.seek(place["hdrLoc"])
                    file.write(source.read(place["datLoc"] + place["datSpan"] - place["hdrLoc"]))
            file.write(bytes(-file.tell() % _BLOCK))

    def _write_image(self, file: BinaryIO, number: int, frames: Iterator[np.ndarray]) -> None:
        header = self.headers[number]
        for index, pixels in enumerate(itertools.islice(frames, math.prod(self.images[number].shape[:-2]))):
            if index == 0:
                for key in _STALE:
                    header.remove(key, ignore_missing=True)
                header["BITPIX"] = pixels.itemsize * (-8 if pixels.dtype.kind == "f" else 8)
                if pixels.dtype == np.uint16:
                    header["BSCALE"], header["BZERO"] = 1, 0x8000
                file.write(header.tostring().encode("ascii", "replace"))
            stored = pixels ^ 0x8000 if pixels.dtype == np.uint16 else pixels
            file.write(stored.astype(stored.dtype.newbyteorder(">"), order="C").data)
