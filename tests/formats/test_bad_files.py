import struct

import numpy as np
import pytest
import tifffile
from astropy.io import fits
from PIL import Image

from bpnp_cuda.formats import open_picture

pytestmark = pytest.mark.filterwarnings("ignore:::astropy")
STACK = np.random.default_rng(0).integers(0, 255, (5, 40, 50), np.uint8)
SAVERS = {
    "a.png": Image.fromarray(STACK[0]).save,
    "a.jpg": Image.fromarray(STACK[0]).save,
    "a.tif": lambda path: tifffile.imwrite(path, STACK, metadata=None),
    "zip.tif": lambda path: tifffile.imwrite(path, STACK, compression="zlib"),
    "imagej.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True),
    "block.tif": lambda path: tifffile.imwrite(path, STACK, imagej=True, truncate=True),
    "a.ome.tif": lambda path: tifffile.imwrite(path, STACK),
    "a.npy": lambda path: np.save(path, STACK),
    "a.fits": lambda path: fits.writeto(path, STACK),
}


def read(path):
    with open_picture(path) as picture:
        return [frame.pixels for frame in picture.frames()]


@pytest.mark.parametrize("name", SAVERS)
def test_a_cut_file_is_refused_unless_no_pixel_is_lost(tmp_path, name):
    path = tmp_path / name
    SAVERS[name](path)
    content, whole = path.read_bytes(), read(path)
    refused = 0
    for length in np.linspace(0, len(content) - 3, 40, dtype=int):
        path.write_bytes(content[:length])
        try:
            assert np.array_equal(read(path), whole), length
        except ValueError as error:
            assert "cut short" in str(error) or length == 0, length
            refused += 1
    assert refused > 30


def test_a_wrong_suffix_is_named(tmp_path):
    Image.fromarray(STACK[0]).save(tmp_path / "a.png", "JPEG")
    (tmp_path / "b.tif").write_text("<html>")
    with pytest.raises(ValueError, match="holds JPEG, not PNG"):
        read(tmp_path / "a.png")
    with pytest.raises(ValueError, match="not a TIFF"):
        read(tmp_path / "b.tif")


def claim(path, side):
    content = path.read_bytes()
    if path.suffix == ".png":
        path.write_bytes(content[:16] + struct.pack(">II", side, side) + content[24:])
    elif path.suffix == ".jpg":
        path.write_bytes(content.replace(struct.pack(">HH", 40, 50), struct.pack(">HH", *[min(side, 65500)] * 2), 1))
    elif path.suffix == ".npy":
        path.write_bytes(content.replace(b"(5, 40, 50), }" + b" " * 10, f"({side}, {side}), }}".encode().ljust(24)))
    elif path.suffix == ".fits":
        path.write_bytes(content.replace(b"      50 ", b"%8d " % side, 1).replace(b"      40 ", b"%8d " % side, 1))
    else:
        with tifffile.TiffFile(path, mode="r+") as file:
            for name in ("ImageWidth", "ImageLength"):
                file.pages.first.tags[name].overwrite(side)


@pytest.mark.parametrize("side", [40_000, 10**6])
@pytest.mark.parametrize("name", SAVERS)
def test_a_header_that_claims_too_much(tmp_path, name, side):
    SAVERS[name](tmp_path / name)
    claim(tmp_path / name, side)
    with pytest.raises(ValueError, match=r"2,147,483,648 pixels|cut short or damaged"):
        read(tmp_path / name)


def test_a_jpeg_may_pass_pillows_limit(tmp_path, monkeypatch):
    SAVERS["a.jpg"](tmp_path / "a.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert read(tmp_path / "a.jpg")[0].shape == (40, 50, 1)
