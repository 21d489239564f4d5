"""TIFF through tifffile. The output mirrors the input page by page, so that any stack's description stays true."""

import contextlib
import contextvars
import itertools
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG

from bpnp_cuda.formats import tiff_tags
from bpnp_cuda.formats.picture import ALL_TYPES, Frame, Picture, check_pixels

_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_CLASSIC_BYTES = 2**32 - 2**28
_COLOUR = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.PALETTE)
_PLANES = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED)
_JPEG = (COMPRESSION.JPEG, COMPRESSION.OJPEG)

_complaints: contextvars.ContextVar[list[str]] = contextvars.ContextVar("complaints")


def _collect(record: logging.LogRecord) -> bool:
    if (complaints := _complaints.get(None)) is None:
        return True
    message = re.sub(r"<tifffile\..*?> ", "", record.getMessage())
    if (record.levelno >= logging.ERROR and "invalid data type" not in message) or "corrupted file" in message:
        complaints.append(message)
    return False


logging.getLogger("tifffile").addFilter(_collect)


@contextlib.contextmanager
def _strictly() -> Iterator[None]:
    """tifffile only logs a broken chain of pages, and goes on with those before the break."""
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        yield
    finally:
        _complaints.reset(token)
    if complaints:
        raise EOFError(complaints[0])


class File(Picture):
    def __init__(self, path: Path, resources: contextlib.ExitStack) -> None:
        self.path = path
        with _strictly():
            # Each file of a multi-file OME set is an input of its own.
            self.tiff = tiff = resources.enter_context(tifffile.TiffFile(path, _multifile=False))
            if not tiff.pages:
                raise EOFError("it has no pages")
            self.first = tiff.pages.first
            self._check(self.first)
            self.sizes = [self._check(page) for page in self._pages()]
            series = tiff.series
        if not self.sizes:
            raise ValueError("it holds only previews, as a camera's raw file does; develop it first")
        self.frame_pixels = max(self.sizes)
        self.series = series[0]
        # ImageJ past 4 GB, and MetaMorph, describe the first frame only; the rest lie behind it.
        self.repeats = self.series.size // self.first.size if self.series.is_truncated else 1
        if self.repeats > 1 and self.first.dataoffsets[0] + self.repeats * self.first.nbytes > tiff.filehandle.size:
            raise EOFError(f"too few bytes for {self.repeats:,} frames")
        self.frame_count = self.repeats * len(self.sizes)
        self.channels: dict[int | None, tuple[int, int]] = {}
        for stack in series:
            if "C" in stack.axes.partition("Y")[0]:
                axis = stack.axes.index("C")
                count, run = stack.shape[axis], math.prod(stack.shape[axis + 1 :]) // stack.keyframe.size
                numbers = range(self.repeats) if self.repeats > 1 else [page and page.index for page in stack]
                self.channels |= {n: (i // run % count, count) for i, n in enumerate(numbers)} if run else {}
        self.indices_are_light = tiff.is_imagej  # ImageJ saves a grey picture with a colour table as a palette
        self.types = _IMAGEJ_TYPES if tiff.is_imagej else tiff_tags.OME_TYPES if tiff.is_ome else ALL_TYPES
        if tiff.is_ome and "<BinaryOnly" in self.first.description:
            self.types = ()  # another file states the type

    def _pages(self) -> Iterator[Any]:
        pages = (page.aspage() for page in self.tiff.pages)
        return (page for page in pages if not (page.is_reduced or page.is_mask) or self.tiff.is_ome)

    def _check(self, page: Any) -> int:
        """A page's count of pixels, if it can be read whole."""
        check_pixels((page.imagelength, page.imagewidth))
        if page.dtype is None or page.dtype.kind not in "biuf" or page.imagedepth > 1:
            raise ValueError("it holds complex numbers or 3-D tiles; save it as pages of real numbers")
        if page.photometric not in (*_COLOUR, *_PLANES) or (
            page.photometric == PHOTOMETRIC.YCBCR and page.compression not in _JPEG
        ):
            raise ValueError(f"its colour space is {getattr(page.photometric, 'name', '')}; convert it to RGB or grey")
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True)))
        if end > self.tiff.filehandle.size or len(page.dataoffsets) < math.prod(page.chunked):
            raise EOFError(f"page {page.index + 1} lacks some of its pixels")
        return page.imagelength * page.imagewidth

    def _frame(self, page: Any, stored: np.ndarray, number: int) -> Frame:
        pixels = np.moveaxis(stored.reshape(page.shaped), 0, -1).reshape(page.imagelength, page.imagewidth, -1)
        if self._expands(page):
            colours = (page.colormap.T >> 8 * (page.colormap.max() > 255)).astype(np.uint8)
            pixels = np.dstack([colours.take(pixels[..., 0], 0), pixels[..., 1:]])
        elif page.bitspersample in (1, 2, 4):  # written with 8 bits, where white must stay white
            pixels = pixels * np.uint8(255 // (2**page.bitspersample - 1))
        from_alpha_on = itertools.dropwhile(lambda kind: kind == tifffile.EXTRASAMPLE.UNSPECIFIED, page.extrasamples)
        light = pixels.shape[2] - len(list(from_alpha_on))
        colour = page.photometric in _COLOUR and light >= 3
        if page.photometric == PHOTOMETRIC.RGB and self._is_stack(page):
            colour, light = False, pixels.shape[2]
        orientation = int(page.tags.valueof("Orientation", 1))
        return Frame(pixels, light, colour, orientation, *self.channels.get(number, (0, 1)))

    def _is_stack(self, page: Any) -> bool:
        """Unless told not to, tifffile marks three or four frames as the planes of one RGB or RGBA picture."""
        if self.series.kind != "shaped":
            return False
        if '"axes"' in self.first.description:
            return not {"S", "C"} & set(self.series.axes)
        # Colour that is taken for frames loses a little quality; frames that are taken for colour leak into each other.
        is_photo = page.samplesperpixel == 3 and (page.dtype == np.uint8 or page.iccprofile)
        return page.planarconfig == PLANARCONFIG.SEPARATE and not is_photo

    def _expands(self, page: Any) -> bool:
        return page.photometric == PHOTOMETRIC.PALETTE and not self.indices_are_light

    def decode(self) -> Iterator[Frame]:
        for number, page in enumerate(self._pages_out()):
            with _strictly():
                if self.repeats > 1:
                    self.tiff.filehandle.seek(page.dataoffsets[0] + number * page.nbytes)
                    stored = self.tiff.filehandle.read_array(self.tiff.byteorder + page.dtype.char, page.size)
                else:
                    stored = page.asarray(maxworkers=1)
            yield self._frame(page, stored, number if self.repeats > 1 else page.index)

    def _pages_out(self) -> Iterator[Any]:
        return itertools.repeat(self.first, self.repeats) if self.repeats > 1 else self._pages()

    def write(self, file: BinaryIO, frames: Iterator[np.ndarray], suffix: str) -> None:
        first = next(frames)
        size = self.repeats * sum(self.sizes) * first[0, 0].nbytes + 1024 * self.frame_count
        frames = itertools.chain([first], frames)
        del first
        # ImageJ reads a stack as one block of pixels.
        one_block = self.repeats > 1 or (self.tiff.is_imagej and len(self.tiff.series) == 1)
        big = self.tiff.is_bigtiff or size > _CLASSIC_BYTES
        with tifffile.TiffWriter(file, bigtiff=big, byteorder=self.tiff.byteorder, ome=False, shaped=False) as writer:
            for number, (page, pixels) in enumerate(zip(self._pages_out(), frames, strict=True)):
                compress = page.compression != COMPRESSION.NONE and not one_block
                layout = self._layout(page, pixels)
                if layout["planarconfig"] == PLANARCONFIG.SEPARATE:
                    pixels = np.moveaxis(pixels, 2, 0)
                writer.write(
                    pixels if layout["planarconfig"] else pixels[..., 0],
                    contiguous=one_block,
                    compression="zlib" if compress else None,
                    compressionargs={"level": 1} if compress else None,
                    predictor=compress and pixels.dtype.kind != "f" and pixels.itemsize < 8,
                    maxworkers=1,
                    metadata=None,
                    **layout,
                    **tiff_tags.kept(page, self.output_type, with_exif=number == 0),
                )
        tiff_tags.attach_exif(file, self.first)

    def _layout(self, page: Any, pixels: np.ndarray) -> dict[str, Any]:
        samples = pixels.shape[2]
        layout = {"photometric": page.photometric, "planarconfig": page.planarconfig if samples > 1 else None}
        if self._expands(page) or page.photometric == PHOTOMETRIC.YCBCR:
            layout = {"photometric": PHOTOMETRIC.RGB, "planarconfig": PLANARCONFIG.CONTIG}
        elif page.photometric == PHOTOMETRIC.PALETTE:
            fits = pixels.dtype == page.dtype and page.bitspersample == 8 * pixels.itemsize
            return layout | ({"colormap": page.colormap} if fits else {"photometric": PHOTOMETRIC.MINISBLACK})
        return layout | {"extrasamples": page.extrasamples or None}
