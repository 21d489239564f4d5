import inspect
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from skimage import data
from skimage.restoration import denoise_nl_means as theirs

import bpnp_cuda as bpnp

ours = bpnp.denoise_nl_means
PHOTO = data.astronaut()[100:130, 200:236] / 255
NOISY = (PHOTO + np.random.default_rng(0).normal(0, 0.05, PHOTO.shape)).clip(0, 1)
GREY = NOISY[..., 1]
both_modes = pytest.mark.parametrize("fast_mode", [True, False])


def assert_same(image, *arguments, scale=1.0, **options):
    result, expected = ours(image, *arguments, **options), theirs(image, *arguments, **options)
    assert (type(result), result.dtype, result.shape) == (type(expected), expected.dtype, expected.shape)
    error = np.abs(result - expected) / scale
    assert np.quantile(error, 0.99) < 5e-6  # measured: 5e-7; the rest allows for a pair right at the cutoff
    assert error.max() < 2e-3


def test_the_signature_is_scikit_images():
    def parameters(function):
        return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]

    assert parameters(ours) == parameters(theirs)


@both_modes
def test_the_defaults(fast_mode):
    assert_same(GREY, fast_mode=fast_mode)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("preserve_range", [False, True])
@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", ">u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_every_type(dtype, preserve_range, backend):
    image, top = NOISY > 0.5 if dtype == "?" else NOISY, 1.0
    if np.dtype(dtype).kind in "iu":
        low, top = np.iinfo(dtype).min, float(np.iinfo(dtype).max)
        image = low + 0.99 * (NOISY - NOISY.min()) * (top - low)
    scale = top if preserve_range else 1.0
    options = {"sigma": 0.03 * scale, "preserve_range": preserve_range, "channel_axis": -1}
    with bpnp.backend(backend):
        assert_same(image.astype(dtype), 5, 2, 0.0713 * scale, scale=scale, **options)


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -3, (1,)])
def test_any_channel_axis(axis):
    image = np.moveaxis(NOISY, -1, axis).copy()
    assert_same(image, 3, 2, channel_axis=axis)
    assert ours(image, 3, 2, channel_axis=axis).strides == theirs(image, 3, 2, channel_axis=axis).strides


def test_any_memory_layout_and_the_input_stays():
    image = NOISY.copy()
    expected, frozen = ours(image, 3, 2, channel_axis=-1), np.broadcast_to(image, image.shape)
    for form in [np.asfortranarray(image), image.astype(">f8"), image[::-1].copy()[::-1], frozen]:
        assert np.array_equal(ours(form, 3, 2, channel_axis=-1), expected)
    assert np.array_equal(image, NOISY)


def test_a_tensor_gives_a_tensor():
    result = ours(torch.tensor(GREY, requires_grad=True), 3, 2)
    assert torch.equal(result, torch.from_numpy(ours(GREY, 3, 2)))


@pytest.mark.parametrize(("gain", "offset"), [(1.0, 1e6), (1e-40, 0.0), (1e-17, 0.0), (1e60, -1e60), (4095.0, 100.0)])
def test_any_units(gain, offset):
    assert_same(GREY * gain + offset, 5, 3, 0.05 * gain, sigma=0.04 * gain, scale=gain)


def test_a_patch_of_one_pixel_on_a_large_offset():
    assert np.abs(ours(GREY + 1e6, 1, 3) - theirs(GREY + 1e6, 1, 3)).max() < 1e-5


def test_the_far_corner_of_a_large_float32_image_is_as_accurate_as_the_near():
    image = np.tile(GREY.astype(np.float32), (40, 40))
    result, expected = ours(image, 5, 2, 0.05), theirs(image[:60, :72].astype(float), 5, 2, 0.05)
    assert np.abs(result[:20, :20] - expected[:20, :20]).max() < 1e-6
    assert np.abs(result[-20:, -20:] - expected[-20:, -20:]).max() < 1e-6


@both_modes
@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (2, 3), (6, 7)])
def test_images_smaller_than_a_patch(shape, fast_mode):
    image = GREY[: shape[0], : shape[1]]
    assert_same(image, fast_mode=fast_mode)
    assert_same(image[..., None], fast_mode=fast_mode, channel_axis=-1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:skimage")
@pytest.mark.parametrize(
    "options",
    [
        {"h": 0},
        {"h": 0, "sigma": 0.05},
        {"h": -0.1, "sigma": -0.02},
        {"h": 1e-30},
        {"h": np.inf},
        {"h": np.float32(0.1), "patch_size": np.int8(3)},
        {"patch_size": 0},
        {"patch_size": 1},
        {"patch_size": 1, "fast_mode": False},
        {"patch_size": 41},
        {"patch_distance": 0},
        {"patch_distance": 200, "fast_mode": False},
    ],
    ids=str,
)
def test_odd_but_legal_arguments(options):
    assert_same(GREY[:14, :15], **{"patch_distance": 3, **options})


@both_modes
def test_volumes(fast_mode):
    volume = NOISY[:8, :8].astype(np.float32)
    assert np.array_equal(ours(volume, 3, 1, fast_mode=fast_mode), theirs(volume, 3, 1, fast_mode=fast_mode))


@pytest.mark.parametrize(
    ("image", "options"),
    [
        (GREY[0], {}),
        (GREY, {"channel_axis": -1}),
        (np.zeros((2,) * 5), {}),
        (np.zeros((2,) * 4), {"fast_mode": False}),
        (np.zeros((2,) * 4), {"fast_mode": False, "channel_axis": 0}),
        (GREY[:0], {}),
        (GREY + 0j, {}),
        (GREY.astype(object), {}),
        (GREY.tolist(), {}),
        *[(NOISY, {"channel_axis": axis}) for axis in [3, (0, 1), "auto", 1.0]],
        *[(GREY, {name: value}) for name in ["patch_size", "patch_distance"] for value in [3.0, None]],
        *[(GREY, {name: value}) for name in ["h", "sigma"] for value in ["1", None]],
        (GREY, {"patch_distance": -20}),
    ],
)
def test_what_scikit_image_refuses(image, options):
    with pytest.raises((ValueError, TypeError, NotImplementedError)) as refusal:
        theirs(image, **options)
    with pytest.raises(refusal.type):
        ours(image, **options)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.where(np.eye(4), np.nan, 0), {}, "image has 4 NaN or infinite"),
        (np.full((2, 2, 2), np.inf, np.float32), {}, "image has 8 NaN or infinite"),
        (GREY, {"h": np.nan}, "h is nan"),
        (GREY, {"h": 0, "fast_mode": False}, "h is 0"),
        (GREY, {"patch_size": -3}, "patch_size is -3"),
        (GREY, {"patch_distance": -1}, "patch_distance is -1"),
        (GREY, {"patch_size": 10**9}, "from 0 to 255"),
    ],
)
def test_what_has_no_meaningful_answer_is_an_error(image, options, message):
    with pytest.raises(ValueError, match=message):
        ours(image, **options)


def test_the_example(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", "48"])
    runpy.run_path(str(Path(__file__).parents[1] / "examples/skimage_nl_means.py"))
    printed = capsys.readouterr().out
    assert len(re.findall(r"\d ms", printed)) == 2
    assert float(re.search(r"largest difference: (\S+)", printed)[1]) < 2e-3
