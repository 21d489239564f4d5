import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tifffile
from astropy.io import fits

from bpnp_cuda.formats.npy import mapped

GREY = {"photometric": "minisblack"}


@pytest.mark.parametrize(
    ("shape", "dtype", "options", "frames", "colour"),
    [
        ((9, 11), "uint16", {"compression": "lzw", "byteorder": ">"}, 1, False),
        ((32, 48), "float32", {"compression": "zstd", "tile": (16, 16), "bigtiff": True}, 1, False),
        ((9, 11, 3), "float64", {"photometric": "rgb"}, 1, True),
        ((9, 11, 4), "uint16", {"photometric": "rgb"}, 1, True),
        ((3, 9, 11), "uint8", {"photometric": "rgb", "planarconfig": "separate"}, 1, True),
        (
            (3, 9, 11),
            "uint8",
            {"photometric": "rgb", "planarconfig": "separate", "metadata": {"axes": "TYX"}},
            1,
            False,
        ),
        ((3, 9, 11), "uint16", {"photometric": "rgb", "planarconfig": "separate"}, 1, False),
        ((4, 9, 11), "uint8", {"photometric": "rgb", "planarconfig": "separate"}, 1, False),
        ((3, 9, 11), "uint16", {"photometric": "rgb", "planarconfig": "separate", "metadata": None}, 1, True),
        ((9, 11, 3), "int16", {**GREY, "planarconfig": "contig"}, 1, False),
        ((3, 9, 11), "uint16", GREY, 3, False),
        ((3, 9, 11), "uint16", {**GREY, "metadata": None}, 3, False),
        ((5, 9, 3), "uint16", GREY, 5, False),
        ((2, 3, 9, 11), "uint16", {**GREY, "truncate": True}, 6, False),
        ((2, 3, 9, 11), "uint16", {**GREY, "compression": "zlib", "metadata": {"axes": "TZYX"}}, 6, False),
        ((3, 9, 11), "uint16", {"imagej": True, "metadata": {"axes": "ZYX"}}, 3, False),
        ((4, 9, 11), "uint16", {"imagej": True, "truncate": True, "byteorder": ">"}, 4, False),
        ((2, 9, 11, 3), "uint8", {"imagej": True, "metadata": {"axes": "TYXS"}}, 2, True),
        ((2, 3, 2, 9, 11), "uint16", {**GREY, "ome": True, "metadata": {"axes": "TCZYX"}}, 12, False),
    ],
)
def test_tiff_keeps_its_axes(tmp_path, pixels, rewrite, shape, dtype, options, frames, colour):
    image = pixels(shape, dtype)
    tifffile.imwrite(tmp_path / "a.tif", image, resolution=(2.5, 4), resolutionunit="centimeter", **options)
    copy, found = rewrite(tmp_path / "a.tif")
    assert [frame.colour for frame in found] == [colour] * frames
    with tifffile.TiffFile(tmp_path / "a.tif") as before, tifffile.TiffFile(copy) as after:
        [old], [new] = before.series, after.series
        assert (new.axes, new.kind, after.is_bigtiff) == (old.axes, old.kind, before.is_bigtiff)
        assert new.keyframe.get_resolution() == (2.5, 4) and new.keyframe.resolutionunit == old.keyframe.resolutionunit
        assert new.dtype == ("float32" if "int16" in dtype else dtype)
        assert np.array_equal(new.asarray(), image)


def test_imagej_keeps_its_metadata_and_one_block_of_pixels(tmp_path, pixels, rewrite):
    metadata = {"axes": "ZCYX", "spacing": 0.5, "unit": "um", "Labels": list("abcdeµ")}
    tifffile.imwrite(tmp_path / "a.tif", pixels((3, 2, 9, 11), "uint16"), imagej=True, metadata=metadata, byteorder=">")
    copy, frames = rewrite(tmp_path / "a.tif", "float64")
    assert [(frame.channel, frame.channels) for frame in frames] == [(0, 2), (1, 2)] * 3
    with tifffile.TiffFile(tmp_path / "a.tif") as before, tifffile.TiffFile(copy) as after:
        assert after.imagej_metadata == before.imagej_metadata
        assert after.series[0].dataoffset and after.series[0].dtype == "float32"


def test_an_imagej_colour_table_is_not_colour(tmp_path, pixels, rewrite):
    image, table = pixels((9, 11)), pixels((3, 256), "uint16")
    tifffile.imwrite(tmp_path / "a.tif", image, imagej=True, colormap=table)
    with tifffile.TiffFile(rewrite(tmp_path / "a.tif")[0]) as copy:
        assert np.array_equal(copy.asarray(), image) and np.array_equal(copy.pages.first.colormap, table)


def test_ome_keeps_each_series_and_states_the_new_types(tmp_path, pixels, rewrite):
    images = pixels((2, 9, 11), "uint16"), pixels((7, 8, 3))
    metadata = {"axes": "CYX", "PhysicalSizeX": 0.2, "SignificantBits": 15, "Channel": {"Name": ["DAPI", "µ"]}}
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as writer:
        writer.write(images[0], metadata=metadata)
        writer.write(images[1])
    with tifffile.TiffFile(rewrite(tmp_path / "a.ome.tif")[0]) as copy:
        first, second = (image["Pixels"] for image in tifffile.xml2dict(copy.ome_metadata)["OME"]["Image"])
        assert (first["Type"], second["Type"], first["PhysicalSizeX"]) == ("float", "uint8", 0.2)
        assert first["Channel"][1]["Name"] == "µ" and "SignificantBits" not in first
        assert all(np.array_equal(series.asarray(), image) for series, image in zip(copy.series, images, strict=True))


@pytest.mark.parametrize(
    ("shape", "dtype", "frames", "light"),
    [((9, 11), ">i2", 1, 1), ((3, 9, 11), "float64", 3, 1), ((9, 11, 4), "uint8", 1, 3), ((2, 9, 11, 4), "f2", 2, 4)],
)
@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, pixels, rewrite, shape, dtype, frames, light, order):
    image = pixels(shape, dtype)
    np.save(tmp_path / "a.npy", image.copy(order))
    copy, found = rewrite(tmp_path / "a.npy")
    assert [frame.light for frame in found] == [light] * frames
    assert np.array_equal(np.load(copy), image)


def test_npy_headers_are_read_from_many_threads(tmp_path):
    def shape(depth):
        return shape(depth - 1) if depth else mapped(tmp_path / "a.npy").shape

    np.save(tmp_path / "a.npy", np.ones((2, 3)))
    threshold = gc.get_threshold()
    gc.set_threshold(1, 10**6)
    # Any callback, such as a Dask worker's, can let another thread in. This one does so at the worst moment.
    gc.callbacks.append(lambda *_: sys._getframe(1).f_code.co_name == "parse" and time.sleep(1e-4))
    try:
        with ThreadPoolExecutor(8) as threads:
            assert set(threads.map(shape, range(24))) == {(2, 3)}
    finally:
        gc.callbacks.pop()
        gc.set_threshold(*threshold)


@pytest.mark.parametrize("dtype", [None, "uint16"])
def test_fits_replaces_only_the_science_images(tmp_path, pixels, rewrite, dtype):
    cube, image, flags = pixels((3, 9, 11), "uint16"), pixels((16, 16), "int16"), pixels((9, 11), "int16")
    units = [
        fits.PrimaryHDU(header=fits.Header({"OBJECT": "M31"})),
        fits.ImageHDU(cube, fits.Header({"EXPTIME": 30}), "SCI"),
        fits.ImageHDU(flags, name="DQ"),
        fits.CompImageHDU(image, name="SCI"),
        fits.BinTableHDU.from_columns([fits.Column("flux", "E", array=[1, 2])]),
    ]
    fits.HDUList(units).writeto(tmp_path / "a.fits", checksum=True)
    copy, frames = rewrite(tmp_path / "a.fits", dtype)
    with fits.open(copy, checksum=True) as after:
        after.verify("exception")
        assert len(frames) == 4 and after[0].header["OBJECT"] == "M31" and after[1].header["EXPTIME"] == 30
        assert after[1].data.dtype.name == (dtype or "float32") and after[2].data.dtype.name == "int16"
        assert all(np.array_equal(after[n].data, data) for n, data in enumerate((cube, flags, image), 1))
        assert list(after[4].data["flux"]) == [1, 2]
