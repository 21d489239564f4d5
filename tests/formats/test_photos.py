import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps

ICC = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def exif(orientation=1):
    tags = Image.Exif()
    tags.update({ExifTags.Base.Make: "Lens & Co", ExifTags.Base.Orientation: orientation})
    tags[ExifTags.IFD.Exif] = {
        ExifTags.Base.DateTimeOriginal: "2020:01:02 03:04:05",
        ExifTags.Base.ISOSpeedRatings: 800,
    }
    tags[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return tags.tobytes()


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("samples", [1, 2, 3, 4])
def test_png_keeps_depth_and_alpha(tmp_path, pixels, rewrite, dtype, samples):
    image = pixels((9, 11, samples), dtype).squeeze()
    imagecodecs.imwrite(tmp_path / "a.png", image)
    copy, [frame] = rewrite(tmp_path / "a.png", "float32")
    assert (frame.light, frame.colour) == ((3, True) if samples >= 3 else (1, False))
    assert np.array_equal(imagecodecs.imread(copy), image) and imagecodecs.imread(copy).dtype == dtype


@pytest.mark.parametrize(
    ("name", "mode", "options", "shown"),
    [
        ("a.png", "P", {}, "RGB"),
        ("a.png", "P", {"transparency": 40}, "RGBA"),
        ("a.png", "1", {}, "L"),
        ("a.tif", "P", {}, "RGB"),
        ("a.tif", "1", {}, "L"),
        ("a.tif", "LA", {}, "LA"),
        ("a.tif", "CMYK", {"compression": "tiff_lzw"}, "CMYK"),
        ("a.tif", "YCbCr", {"compression": "jpeg"}, "RGB"),
        ("a.jpg", "L", {"progressive": True}, "L"),
    ],
)
def test_other_modes_look_the_same(tmp_path, pixels, rewrite, name, mode, options, shown):
    Image.fromarray(pixels((16, 24, 3))).convert(mode).save(tmp_path / name, **options)
    copy, _ = rewrite(tmp_path / name, suffix=name[1:].replace("jpg", "png"))
    with Image.open(tmp_path / name) as before, Image.open(copy) as after:
        assert after.mode == shown and np.array_equal(after, before.convert(shown))


@pytest.mark.parametrize(
    ("name", "suffix", "options"),
    [
        ("a.png", ".png", {}),
        ("a.jpg", ".png", {}),
        ("a.jpg", ".jpg", {}),
        ("a.tif", ".tif", {}),
        ("a.tif", ".tif", {"big_tiff": True}),
    ],
)
def test_metadata_is_kept(tmp_path, pixels, rewrite, name, suffix, options):
    Image.fromarray(pixels((9, 11, 3))).save(tmp_path / name, icc_profile=ICC, dpi=(300, 150), exif=exif(), **options)
    with Image.open(rewrite(tmp_path / name, suffix=suffix)[0]) as copy:
        tags = copy.getexif()
        assert copy.info["icc_profile"] == ICC and copy.info["dpi"] == pytest.approx((300, 150), abs=0.02)
        assert tags[ExifTags.Base.Make] == "Lens & Co" and tags.get_ifd(ExifTags.IFD.GPSInfo) == {1: "N"}
        assert tags.get_ifd(ExifTags.IFD.Exif) == {36867: "2020:01:02 03:04:05", 34855: 800}


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_orientation_is_as_pillow_shows_it(tmp_path, pixels, rewrite, name, orientation):
    Image.fromarray(pixels((9, 11, 3))).save(tmp_path / name, exif=exif(orientation))
    copy, [frame] = rewrite(tmp_path / name, suffix=name[1:].replace("jpg", "png"))
    with Image.open(tmp_path / name) as before, Image.open(copy) as after:
        shown = np.array(ImageOps.exif_transpose(before))
        assert np.array_equal(frame.displayed(frame.pixels), shown)
        assert np.array_equal(ImageOps.exif_transpose(after), shown)


def test_damaged_exif_is_no_reason_to_refuse_a_picture(tmp_path, pixels, rewrite):
    Image.fromarray(pixels((9, 11))).save(tmp_path / "a.png", exif=b"Exif\0\0garbage!!")
    assert rewrite(tmp_path / "a.png")[1][0].orientation == 1


def test_a_palette_tiff_keeps_its_alpha_and_all_three_colours_are_light(tmp_path, pixels, rewrite):
    image = Image.fromarray(pixels((9, 11, 3))).convert("P").convert("PA")
    image.putalpha(Image.fromarray(pixels((9, 11))))
    image.save(tmp_path / "a.tif")
    copy, [frame] = rewrite(tmp_path / "a.tif")
    assert (frame.light, frame.colour) == (3, True)
    with Image.open(copy) as written:
        assert np.array_equal(written, image.convert("RGBA"))


@pytest.mark.parametrize("bits", [2, 4])
def test_a_shallow_tiff_keeps_its_brightness(tmp_path, pixels, rewrite, bits):
    tifffile.imwrite(tmp_path / "a.tif", pixels((9, 12)) >> (8 - bits), bitspersample=bits)
    with Image.open(tmp_path / "a.tif") as before, Image.open(rewrite(tmp_path / "a.tif")[0]) as after:
        assert np.array_equal(before, after)
