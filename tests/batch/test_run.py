import os

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import bpnp_cuda as bpnp
from bpnp_cuda.batch import deblur_files
from bpnp_cuda.batch.solver import Solver

PSF = np.array([[0, 0, 1], [0, 4, 2], [1, 0, 0.0]])


def test_a_tree_is_mirrored_and_equals_deblur(tmp_path, scene, out, pictures):
    images = {
        "a b/é 写.PNG": scene((20, 24, 4)),
        "a b/c/deep.Tiff": scene((20, 24), "uint16", 4000),
        os.fsdecode(b"latin\xe9.npy"): scene((20, 24, 3), "float64", 1),
    }
    for name, image in images.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(tmp_path / "in" / name, image) if name.endswith("npy") else imagecodecs.imwrite(
            tmp_path / "in" / name, image
        )
    for name in ("notes.txt", "._x.png", "README"):
        (tmp_path / "in" / name).write_text("no picture")
    (tmp_path / "in" / "a b" / "loop").symlink_to(tmp_path / "in")
    summary = deblur_files(tmp_path / "in", PSF, out)
    assert (summary.written, summary.failures, summary.passed_over.total()) == (3, [], 3)
    assert set(pictures(out)) == set(images)
    for name, image in images.items():
        found, expected = (np.load if name.endswith("npy") else imagecodecs.imread)(out / name), bpnp.deblur(image, PSF)
        assert found.dtype == expected.dtype and np.array_equal(found, expected)


def test_16_bit_png_keeps_its_depth_and_counts_clipped_pixels(tmp_path, scene, out):
    image = scene((20, 24, 3), "uint16", 65535)
    imagecodecs.imwrite(tmp_path / "a.png", image)
    summary = deblur_files(tmp_path / "a.png", "gaussian:1", out, dtype="float32")
    expected = bpnp.deblur(image, bpnp.psf.gaussian(1)).round()
    assert np.array_equal(imagecodecs.imread(out / "a.png"), expected.clip(0, 65535))
    assert summary.clipped == (expected != expected.clip(0, 65535)).any(2).sum() > 0
    assert "clipped" in str(summary) and "cannot hold" in str(summary)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_the_psf_applies_as_displayed(tmp_path, scene, out, name):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(scene((20, 24, 3))).save(tmp_path / name, exif=exif)
    deblur_files(tmp_path / name, PSF, out)
    with Image.open(tmp_path / name) as before, Image.open(out / name.replace("jpg", "png")) as after:
        expected = bpnp.deblur(np.array(ImageOps.exif_transpose(before)), PSF)
        assert np.array_equal(ImageOps.exif_transpose(after), expected)


def test_jpeg_stays_jpeg_on_request(tmp_path, scene, out):
    Image.fromarray(scene()).save(tmp_path / "a.JPG")
    deblur_files(tmp_path / "a.JPG", PSF, out, keep_jpeg=True)
    with Image.open(out / "a.JPG") as image:
        assert image.format == "JPEG"


def test_a_stack_takes_a_psf_for_each_channel(tmp_path, scene, out):
    stack = np.array([[scene(dtype="uint16") for _ in "cc"] for _ in "zzz"])
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZCYX"})
    tifffile.imwrite(tmp_path / "b.tif", stack[:, 0], photometric="minisblack")
    psfs = np.stack([PSF, PSF[::-1]])
    summary = deblur_files([tmp_path / "a.tif", tmp_path / "b.tif"], psfs, out)
    assert np.array_equal(tifffile.imread(out / "a.tif"), bpnp.deblur(stack, psfs, channel_axis=1))
    assert "1 channel(s) and the PSF has 2" in summary.failures[0].reason


def test_only_samples_marked_as_alpha_pass_through(tmp_path, scene, out):
    image = scene((20, 24, 5), "uint16")
    tifffile.imwrite(tmp_path / "a.tif", image, photometric="rgb", extrasamples=["unspecified", "unassalpha"])
    deblur_files(tmp_path / "a.tif", PSF, out)
    expected = np.dstack([bpnp.deblur(image[..., :3], PSF), bpnp.deblur(image[..., 3], PSF), image[..., 4]])
    assert np.array_equal(tifffile.imread(out / "a.tif"), expected)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_cpus_pixels(folder, out):
    assert deblur_files(folder, PSF, out, device="cuda", precision="float32").written == 4
    for path in folder.iterdir():
        expected = bpnp.deblur(imagecodecs.imread(path), PSF).astype(int)
        assert abs(imagecodecs.imread(out / path.name) - expected).max() <= 1


def test_a_folder_of_psfs(folder, tmp_path, out):
    psfs = tmp_path / "psfs"
    psfs.mkdir()
    for name, psf in {"a.txt": PSF, "b_psf.csv": PSF[::-1], "c.txt": PSF, "c.csv": PSF}.items():
        np.savetxt(psfs / name, psf)
    summary = deblur_files(folder, psfs, out)
    assert [failure.reason[:13] for failure in summary.failures] == ["its PSF could", "it has no PSF"]
    expected = bpnp.deblur(imagecodecs.imread(folder / "b.png"), PSF[::-1])
    assert np.array_equal(imagecodecs.imread(out / "b.png"), expected)
    np.savetxt(psfs / "a.txt", PSF.T[::-1])
    summary = deblur_files(folder, psfs, out)
    assert (summary.written, summary.up_to_date) == (1, 1)


def test_psfs_and_outputs_among_the_inputs_are_not_inputs(folder, pictures):
    Image.fromarray(PSF.astype(np.uint8)).save(folder / "psf.png")
    for _ in range(2):
        assert not deblur_files(folder, folder / "psf.png", folder / "sharp").failures
    assert sorted(pictures(folder / "sharp")) == ["a.png", "b.png", "c.png", "d.png"]


def test_like_pictures_are_batched_and_a_bad_one_fails_alone(tmp_path, scene, out, monkeypatch):
    sizes, solve = [], Solver.solve
    monkeypatch.setattr(Solver, "solve", lambda self, batch: sizes.append(len(batch)) or solve(self, batch))
    images = [scene(dtype="float32") for _ in range(12)]
    images[7][3, 3] = np.nan
    for number, image in enumerate(images):
        np.save(tmp_path / f"{number}.npy", image)
    summary = deblur_files(tmp_path.glob("*.npy"), PSF, out)
    [failure] = summary.failures
    assert summary.written == 11 and failure.path.endswith("7.npy") and "NaN" in failure.reason and max(sizes) > 1
    assert np.array_equal(np.load(out / "8.npy"), bpnp.deblur(images[8], PSF))


def test_a_stack_is_read_only_a_little_ahead_of_its_output(tmp_path, scene, out, monkeypatch):
    from bpnp_cuda.formats.npy import File

    events, decode, write = [], File.decode, File.write
    monkeypatch.setattr("bpnp_cuda.batch.work._FRAMES_AHEAD", 2)
    monkeypatch.setattr(File, "decode", lambda self: (events.append(1) or frame for frame in decode(self)))
    monkeypatch.setattr(
        File,
        "write",
        lambda self, file, frames, suffix: write(self, file, (events.append(-1) or f for f in frames), suffix),
    )
    np.save(tmp_path / "a.npy", [scene() for _ in range(10)])
    assert deblur_files(tmp_path / "a.npy", PSF, out).written == 1
    assert np.cumsum(events).max() == 3


@pytest.mark.parametrize(
    "options",
    [{"noise": -1}, {"method": "best"}, {"boundary": "x"}, {"dtype": "int7"}, {"model": "none"}, {"device": "tpu"}],
)
def test_bad_settings_stop_it_before_anything_is_made(folder, out, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        deblur_files(folder, PSF, out, **options)
    assert not out.exists()


def test_links_that_lead_nowhere_do_not_hide_their_neighbours(folder, out):
    for name in ("0", "loop.png", "z"):
        (folder / name).symlink_to(name)
    summary = deblur_files(folder, PSF, out)
    assert summary.written == 4
    assert [failure.path for failure in summary.failures] == [str(folder / name) for name in ("0", "loop.png", "z")]


def test_an_encoders_error_fails_only_its_file(folder, scene, out, monkeypatch):
    def refuse(*arguments):
        raise OSError("encoder error -2")

    Image.fromarray(scene()).save(folder / "0.jpg")
    monkeypatch.setattr("bpnp_cuda.formats.jpeg.File.write", refuse)
    summary = deblur_files(folder, PSF, out)
    assert summary.written == 4 and [failure.reason for failure in summary.failures] == ["encoder error -2"]
