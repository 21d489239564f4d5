import numpy as np
import pytest
import torch
from pictures import HOOK, photograph, scene

import bpnp_cuda as bpnp

PICTURE = (photograph(scene(28, 33))[0].clip(0, 1) * 120).round()  # every type can hold it


@pytest.fixture(scope="module")
def colour():
    return bpnp.deblur(PICTURE, HOOK)


@pytest.fixture(scope="module")
def planes():
    return np.dstack([bpnp.deblur(PICTURE[..., channel], HOOK) for channel in range(3)])


def assert_same(actual, expected, tolerance=0.02):
    assert actual.shape == expected.shape
    assert np.abs(np.asarray(actual, np.float64) - expected).max() < tolerance


@pytest.mark.parametrize(
    ("dtype", "result", "tolerance"),
    [
        *[
            (name, "float32", 0.02)
            for name in ("float32", ">f4", "int8", "int16", "uint16", ">u2", "int32", "uint32", "int64", "uint64")
        ],
        *[(name, "float64", 0.02) for name in (">f8", "longdouble")],
        ("float16", "float16", 0.1),
    ],
)
def test_numpy_types(colour, dtype, result, tolerance):
    restored = bpnp.deblur(PICTURE.astype(dtype), HOOK)
    assert restored.dtype == result
    assert_same(restored, colour, tolerance)


def test_uint8_is_rounded_and_clipped_but_floats_are_not():
    picture = (3 * PICTURE - 50).clip(0, 255)
    exact, restored = bpnp.deblur(picture, HOOK), bpnp.deblur(picture.astype(np.uint8), HOOK)
    assert exact.min() < -1 and exact.max() > 256
    assert restored.dtype == np.uint8
    assert_same(restored, exact.clip(0, 255), 0.55)


@pytest.mark.parametrize("dtype", ["uint16", np.int64, torch.uint8])
def test_dtype_overrides_without_rescaling(colour, dtype):
    restored = bpnp.deblur(PICTURE, HOOK, dtype=dtype)
    assert_same(restored, colour.clip(np.iinfo(restored.dtype).min), 0.52)


def test_large_integers_keep_their_low_bits(colour):
    assert_same(bpnp.deblur(PICTURE.astype(np.int64) + 2**40, HOOK, dtype="float64") - 2**40, colour)


def test_any_memory_layout_and_the_input_stays(colour):
    records = np.zeros(PICTURE.shape, [("flag", "u1"), ("value", "f8")])
    records["value"] = PICTURE
    frozen = PICTURE.copy()
    frozen.flags.writeable = False
    for picture in (np.asfortranarray(PICTURE), PICTURE[::-1].copy()[::-1], records["value"], frozen, PICTURE.tolist()):
        assert_same(bpnp.deblur(picture, HOOK[::-1].astype(">f8")[::-1]), colour)
        assert np.array_equal(picture, PICTURE)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_torch_is_channels_first(colour, dtype):
    tensor = torch.from_numpy(PICTURE).to(dtype).permute(2, 0, 1)
    before = tensor.clone()
    for picture in (tensor, tensor[None]):
        restored = bpnp.deblur(picture, torch.from_numpy(HOOK))
        assert (restored.dtype, restored.shape) == (dtype, picture.shape)
        assert_same(
            restored.squeeze().permute(1, 2, 0).double().numpy(), colour, 0.6 if dtype == torch.bfloat16 else 0.02
        )
    assert torch.equal(tensor, before)


def test_what_is_colour_and_what_is_planes(colour, planes):
    first = np.moveaxis(PICTURE, 2, 0)
    assert_same(bpnp.deblur(first, HOOK, channel_axis=0), np.moveaxis(colour, 2, 0))
    assert_same(bpnp.deblur(first, HOOK), np.moveaxis(planes, 2, 0))
    assert_same(bpnp.deblur(torch.tensor(first), HOOK, channel_axis=None).numpy(), np.moveaxis(planes, 2, 0))
    assert_same(bpnp.deblur(PICTURE, HOOK, channel_axis=None), planes)
    for channels in ([0], [0, 1], [0, 1, 2, 0], [0, 1, 2, 0, 1]):
        assert_same(bpnp.deblur(np.stack([PICTURE[..., channels]] * 2), HOOK)[1], planes[..., channels])


def test_alpha_passes_through(colour):
    alpha = np.random.default_rng(0).integers(256, size=PICTURE.shape[:2])
    restored = bpnp.deblur(np.dstack([PICTURE, alpha]).astype(np.uint8), HOOK)
    assert np.array_equal(restored[..., 3], alpha)
    assert_same(restored[..., :3], colour.clip(0), 0.52)


@pytest.mark.parametrize(
    ("shape", "expected"), [((9, 9), ()), ((9, 9, 3), ()), ((9, 9, 2), (2,)), ((5, 9, 9), (5,)), ((5, 9, 9, 2), (5, 2))]
)
def test_one_noise_level_for_each_picture(shape, expected):
    result = bpnp.Deblurrer(HOOK, noise=0.5).solve(np.random.default_rng(0).random(shape))
    assert np.array_equal(result.noise, np.full(expected, 0.5))
    assert result.residuals.shape == (8, *expected)
