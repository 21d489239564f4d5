"""JPEG through Pillow. It is turned upright on reading, because many viewers ignore a PNG's orientation."""

import contextlib
import io
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, JpegImagePlugin, PngImagePlugin

from bpnp_cuda.formats import png
from bpnp_cuda.formats.picture import Frame, Picture, check_pixels

QUALITY = 95
_MOST_PIXELS_PER_BYTE = 8 * 64  # a block of 64 takes at least a bit
_limit_lifted = threading.Lock()


def _open(path: Path) -> Image.Image:
    """Pillow's limit on size is far below ours. It holds for the whole process, so only the header goes without."""
    with _limit_lifted:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return JpegImagePlugin.JpegImageFile(path)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


class File(Picture):
    types = ("uint8",)

    def __init__(self, path: Path, resources: contextlib.ExitStack) -> None:
        self.path, self.image = path, resources.enter_context(_open(path))
        width, height = self.image.size
        check_pixels((height, width))
        self.frame_pixels, self.mode = height * width, self.image.mode
        if self.frame_pixels > _MOST_PIXELS_PER_BYTE * path.stat().st_size:  # the decoder would fill the rest with grey
            raise EOFError(f"too few bytes for {height}×{width} pixels")
        if self.mode not in ("L", "RGB"):
            raise ValueError(f"it is a {self.mode} JPEG; convert it to RGB, or save it as TIFF")
        self.kept: dict[str, Any] = {}

    def decode(self) -> Iterator[Frame]:
        sideways = self.image.getexif().get(png.ORIENTATION) in (5, 6, 7, 8)
        ImageOps.exif_transpose(self.image, in_place=True)
        info, pixels = self.image.info, np.array(self.image)
        self.kept = {name: info[name] for name in ("icc_profile", "exif", "dpi", "xmp", "comment") if info.get(name)}
        if sideways and "dpi" in self.kept:
            self.kept["dpi"] = self.kept["dpi"][::-1]
        self.image.close()
        yield Frame.of_photo(pixels)

    def write(self, file: BinaryIO, frames: Iterator[np.ndarray], suffix: str) -> None:
        pixels = next(frames)
        if suffix.lower() != ".png":
            image = Image.fromarray(pixels[..., 0] if self.mode == "L" else pixels)
            encoded = io.BytesIO()
            image.save(encoded, "JPEG", quality=QUALITY, subsampling="4:4:4", **self.kept)
            file.write(encoded.getbuffer())
            return
        texts = PngImagePlugin.PngInfo()
        for name, key in (("xmp", "XML:com.adobe.xmp"), ("comment", "Comment")):
            if name in self.kept:
                texts.add_itxt(key, self.kept[name].decode(errors="replace"))
        carrier = io.BytesIO()  # Pillow turns the metadata into chunks
        Image.new(self.mode, (1, 1)).save(carrier, "PNG", pnginfo=texts, **self.kept)
        png.write_png(file, pixels, png.metadata(carrier))
