"""PNG through imagecodecs, because Pillow cuts 16-bit colour to 8 bits. Metadata is copied chunk by chunk."""

import contextlib
import logging
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from PIL import Image, PngImagePlugin

from bpnp_cuda.formats.picture import Frame, Picture, check_pixels

Chunk = tuple[bytes, bytes]
_KEPT = (b"iCCP", b"sRGB", b"gAMA", b"cHRM", b"cICP", b"pHYs", b"sCAL", b"oFFs", b"eXIf", b"tEXt", b"zTXt", b"iTXt")
_HEADER_END = 33  # the signature and the IHDR chunk
ORIENTATION = 274

logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng's remarks name no file


def chunks(file: BinaryIO, wanted: Sequence[bytes]) -> Iterator[Chunk]:
    size = file.seek(0, os.SEEK_END)
    file.seek(8)
    stream = PngImagePlugin.ChunkStream(file)
    while (header := stream.read())[0] != b"IEND":
        name, start, length = header
        if start + length + 12 > size:
            raise EOFError(f"it ends at byte {size:,}")
        if name in wanted:
            yield name, file.read(length)
        file.seek(start + length + 4)


def metadata(file: BinaryIO) -> list[Chunk]:
    return list(chunks(file, _KEPT))


def write_png(file: BinaryIO, pixels: np.ndarray, kept: Sequence[Chunk]) -> None:
    # On photographs, run lengths of Paeth residuals come close to the default's size at a fraction of its time.
    options = imagecodecs.PNG
    encoded = memoryview(
        imagecodecs.png_encode(pixels, level=1, strategy=options.STRATEGY.RLE, filter=options.FILTER.PAETH)
    )
    file.write(encoded[:_HEADER_END])
    for chunk in kept:
        PngImagePlugin.putchunk(file, *chunk)
    file.write(encoded[_HEADER_END:])


class File(Picture):
    types = ("uint8", "uint16")

    def __init__(self, path: Path, resources: contextlib.ExitStack) -> None:
        self.path = path
        with path.open("rb") as file:
            width, height = struct.unpack(">16xII", file.read(24))
            check_pixels((height, width))
            found = list(chunks(file, (*_KEPT, b"acTL")))
        if b"acTL" in dict(found):
            raise ValueError("it is an animated PNG; save its frames as a TIFF stack")
        self.frame_pixels, self.kept = height * width, found

    def decode(self) -> Iterator[Frame]:
        exif = Image.Exif()
        with contextlib.suppress(SyntaxError, struct.error):  # viewers pass over damaged EXIF too
            exif.load(dict(self.kept).get(b"eXIf", b""))
        yield Frame.of_photo(imagecodecs.png_decode(self.path.read_bytes()), exif.get(ORIENTATION, 1))

    def write(self, file: BinaryIO, frames: Iterator[np.ndarray], suffix: str) -> None:
        write_png(file, next(frames), self.kept)
