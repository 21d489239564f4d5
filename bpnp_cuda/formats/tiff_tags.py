"""The tags that a TIFF's output inherits."""

import os
import re
import struct
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL.TiffImagePlugin import ImageFileDirectory_v2

OME_TYPES = ("int8", "int16", "int32", "uint8", "uint16", "uint32", "float32", "float64")
_OME_NAMES = {"float32": "float", "float64": "double"}
# Tags that say nothing of how pixels are stored, and hold no offsets into the file.
_COPIED = {
    *(269, 271, 272, 274, 285, 286, 287, 297, 305, 306, 315, 316, 318, 319, 33432),  # baseline TIFF
    *(700, 33723, 34675),  # XMP, IPTC, ICC profile
    *(33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113),  # GeoTIFF
    *(50838, 50839, 51123),  # ImageJ, Micro-Manager
}
_EXIF, _GPS, _INTEROPERABILITY = 34665, 34853, 40965
# tifffile will not write these two, so a tag with the number before holds the place of each.
_DIRECTORIES = (_EXIF, _GPS)


def _raw(tag: Any) -> bytes:
    file = tag.parent.filehandle
    file.seek(tag.valueoffset)
    return file.read(tag.valuebytecount)


def _description(page: Any, output_type: Callable[[np.dtype], np.dtype]) -> bytes | None:
    if "ImageDescription" not in page.tags:
        return None
    text = _raw(page.tags["ImageDescription"]).rstrip(b"\0")

    def retyped(pixels: re.Match[bytes]) -> bytes:
        old = re.search(rb"""\s(?:Pixel)?Type=["'](\w+)["']""", pixels[0])
        if old is None:
            return pixels[0]
        stored = np.dtype({b"float": "float32", b"bit": "uint8"}.get(old[1], old[1].decode()))
        name = output_type(stored).name
        element = pixels[0][: old.start(1)] + _OME_NAMES.get(name, name).encode() + pixels[0][old.end(1) :]
        return element if name == stored.name else re.sub(rb"""\sSignificantBits=["']\d+["']""", b"", element)

    if page.is_ome:
        return re.sub(rb"<(?:\w+:)?Pixels\s[^<>]*>", retyped, text)
    return text.replace(b'"truncated": true', b'"truncated": false') if page.is_shaped else text


def kept(page: Any, output_type: Callable[[np.dtype], np.dtype], with_exif: bool) -> dict[str, Any]:
    """Arguments for `TiffWriter.write`, in a file of the same byte order."""
    copied = {tag.code: tag for tag in page.tags if tag.code in _COPIED}
    tags: list[Any] = [(code, tag.dtype, tag.count, _raw(tag), False) for code, tag in copied.items()]
    tags += [(code - 1, "I", 1, 0, True) for code in _DIRECTORIES if with_exif and code in page.tags]
    arguments: dict[str, Any] = {"extratags": tags, "description": _description(page, output_type), "software": False}
    resolution = [page.tags.valueof(name) for name in ("XResolution", "YResolution")]
    if all(isinstance(ratio, tuple) and len(ratio) == 2 and ratio[1] for ratio in resolution):
        arguments |= {"resolution": tuple(resolution), "resolutionunit": page.resolutionunit}
    return arguments


def _header(tiff: tifffile.TiffFile) -> bytes:
    tiff.filehandle.seek(0)
    return tiff.filehandle.read(16 if tiff.is_bigtiff else 8)


def attach_exif(file: BinaryIO, page: Any) -> None:
    """Appends the page's EXIF and GPS directories to a finished file, and points its first page at them."""
    source = page.parent
    for code in (code for code in _DIRECTORIES if code in page.tags):
        old = ImageFileDirectory_v2(_header(source), group=code)
        with open(source.filehandle.path, "rb") as original:  # noqa: PTH123
            original.seek(page.tags[code].valueoffset)
            old.load(original)
            values = {tag: old[tag] for tag in old if tag != _INTEROPERABILITY}
        file.seek(0)
        with tifffile.TiffFile(file) as written:
            new = ImageFileDirectory_v2(_header(written), group=code)
            entry, big = written.pages.first.tags[code - 1].offset, written.is_bigtiff
        for tag, value in values.items():
            new.tagtype[tag] = old.tagtype[tag]
            new[tag] = value
        file.write(bytes(file.seek(0, os.SEEK_END) % 2))
        offset = file.tell()
        file.write(new.tobytes(offset))
        file.seek(entry)
        kind = tifffile.DATATYPE.LONG8 if big else tifffile.DATATYPE.LONG
        file.write(struct.pack(source.byteorder + ("HHQQ" if big else "HHII"), code, kind, 1, offset))
