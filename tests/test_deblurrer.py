import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pictures import HOOK, photograph, psnr, scene

import bpnp_cuda as bpnp
from bpnp_cuda import deblurrer

BLURRED, SHARP = photograph(scene())
BOUNDARIES = pytest.mark.parametrize("boundary", ["unknown", "circular"])


@pytest.mark.parametrize("colour", [True, False])
@pytest.mark.parametrize("noise", [0.01, None])
def test_it_sharpens_up_to_the_frames_edge(colour, noise):
    blurred, sharp = photograph(scene(colour=colour))
    restored = bpnp.deblur(blurred, 7 * HOOK, noise=noise)
    assert psnr(restored, sharp) > psnr(blurred, sharp) + 6
    edge = np.ones(sharp.shape[:2], bool)
    edge[3:-3, 3:-3] = False
    assert psnr(restored[edge], sharp[edge]) > psnr(blurred[edge], sharp[edge]) + 2


@pytest.mark.parametrize("psf", [bpnp.psf.motion(15, 30), bpnp.psf.disk(5), bpnp.psf.gaussian(2)], ids=range(3))
def test_less_noise_is_no_worse(psf):
    scores = []
    for noise in (0.003, 0):
        blurred, sharp = photograph(scene(110, 110, colour=False), psf, noise)
        scores.append(psnr(bpnp.deblur(blurred, psf), sharp))
    assert scores[1] > scores[0] > psnr(blurred, sharp) + 3


@pytest.mark.parametrize("noise", [0, 1e-3])
def test_a_small_object_on_a_dark_ground(noise):
    plain, psf = np.zeros((140, 140)), bpnp.psf.gaussian(1.6)
    plain[60:68, 60:68] = 0.5 + scene(8, 8, colour=False) / 2
    blurred, sharp = photograph(plain, psf, noise)
    assert psnr(bpnp.deblur(blurred, psf), sharp) > psnr(bpnp.deblur(blurred, psf, data_range=(0, 1)), sharp) - 1.5


@pytest.mark.parametrize("cluster", [np.s_[20, 30:32], np.s_[20:22, 30:32], np.s_[10:25, 30]])
def test_hot_clusters_are_filled(cluster):
    psf = bpnp.psf.gaussian(1.6)
    blurred, sharp = photograph(scene(colour=False), psf)
    expected = psnr(bpnp.deblur(blurred, psf), sharp)
    blurred[cluster] = 16
    assert psnr(bpnp.deblur(blurred, psf), sharp) > expected - 0.3


def test_circular_boundaries_on_odd_sizes():
    sharp = scene(61, 67)
    blurred = scipy.ndimage.convolve(sharp, HOOK[..., None], mode="wrap")
    assert psnr(bpnp.deblur(blurred, HOOK, noise=0, boundary="circular"), sharp) > 42


@BOUNDARIES
def test_the_twins_agree(boundary):
    ours = bpnp.deblur(BLURRED, HOOK, boundary=boundary)
    with bpnp.backend("torch"):
        assert np.abs(ours - bpnp.deblur(BLURRED, HOOK, boundary=boundary)).max() < 2e-3


@settings(max_examples=8)
@given(st.integers(-200, 200), st.floats(-1e6, 1e6), st.sampled_from([None, 0.01]))
def test_any_scale_and_offset(exponent, offset, noise):
    scale = 1.7 * 10.0**exponent
    moved = bpnp.deblur(scale * (BLURRED + offset), HOOK, noise=noise and scale * noise)
    assert np.abs(moved / scale - offset - bpnp.deblur(BLURRED, HOOK, noise=noise)).max() < 1e-3


def test_data_range_fixes_the_scale():
    fixed = bpnp.deblur(BLURRED, HOOK, noise=0.01, data_range=(0, 1))
    assert np.abs(bpnp.deblur(255 * BLURRED, HOOK, noise=2.55, data_range=(0, 255)) / 255 - fixed).max() < 1e-3
    assert np.abs(bpnp.deblur(BLURRED, HOOK, noise=0.01, data_range=(0, 0.1)) - fixed).max() > 1e-2


@pytest.mark.parametrize("noise", [0.01, None])
@pytest.mark.parametrize("value", [200, -50, 1e30])
def test_a_hot_pixel_changes_nothing_else(noise, value):
    spoiled = BLURRED.copy()
    spoiled[10, 12, 1] = value
    assert (
        psnr(bpnp.deblur(spoiled, HOOK, noise=noise), SHARP)
        > psnr(bpnp.deblur(BLURRED, HOOK, noise=noise), SHARP) - 0.1
    )


@pytest.mark.parametrize("noise", [0.01, None])
@pytest.mark.parametrize("psf", [HOOK, bpnp.psf.gaussian(1.5), bpnp.psf.motion(15, 30)], ids=range(3))
def test_a_bright_star_stays_and_leaves_the_rest(psf, noise):
    plain = scene(128, 128, colour=False)
    starry = plain.copy()
    starry[24, 24] += 200 / psf.max()
    (before, sharp), (blurred, _) = photograph(plain, psf), photograph(starry, psf)
    without, restored = bpnp.deblur(before, psf, noise=noise), bpnp.deblur(blurred, psf, noise=noise)
    assert restored.max() > 1.5 * blurred.max()
    assert psnr(restored[64:, 64:], sharp[64:, 64:]) > psnr(without[64:, 64:], sharp[64:, 64:]) - 0.5


@BOUNDARIES
def test_neighbours_chunks_and_threads_do_not_matter(boundary, set_threads, monkeypatch):
    batch = np.stack([1000 * BLURRED[::-1], np.zeros_like(BLURRED), BLURRED])
    set_threads(1)
    alone = bpnp.deblur(BLURRED, HOOK, boundary=boundary)
    set_threads(2)
    together = bpnp.deblur(batch, HOOK, boundary=boundary)
    assert np.abs(together[2] - alone).max() < 1e-4
    monkeypatch.setitem(deblurrer.PIXELS_AT_ONCE, "cpu", 1)
    assert np.abs(bpnp.deblur(batch, HOOK, boundary=boundary)[2] - alone).max() < 1e-4


def test_each_image_and_plane_gets_its_own_psf_and_noise():
    psfs = np.zeros((2, 2, 9, 9))
    psfs[0, 0, 2:6, 1:7], psfs[0, 1, 2:6, 1:7], psfs[1, 0, 4, 3:6], psfs[1, 1] = HOOK, HOOK[::-1], 1, 1
    batch, noise = np.stack([BLURRED[..., :2], BLURRED[..., 1:]]), np.array([0.01, 0.03])
    together = bpnp.deblur(batch, psfs, noise=noise)
    for image, channel in np.ndindex(2, 2):
        alone = bpnp.deblur(batch[image, ..., channel], psfs[image, channel], noise=noise[image])
        assert np.abs(together[image, ..., channel] - alone).max() < 1e-4


def test_a_psf_for_each_colour():
    psfs = np.stack([HOOK, HOOK[::-1], HOOK[:, ::-1]])
    blurred = np.dstack([photograph(scene()[..., c], psfs[c], seed=c)[0] for c in range(3)])
    assert psnr(bpnp.deblur(blurred, psfs), SHARP) > psnr(blurred, SHARP) + 6


@BOUNDARIES
@pytest.mark.parametrize("noise", [None, 0, 3])
@pytest.mark.parametrize("value", [0, 1234.5])
def test_a_flat_picture_stays_flat(boundary, noise, value):
    assert (bpnp.deblur(np.full((50, 60), value), HOOK, noise=noise, boundary=boundary) == value).all()


@pytest.mark.parametrize("side", [3, 20])
def test_exact_zeros(side):
    sharp = np.zeros((70, 70))
    sharp[30 : 30 + side, 30 : 30 + side] = 1
    blurred = scipy.ndimage.convolve(sharp, HOOK)
    assert psnr(bpnp.deblur(blurred, HOOK), sharp) > psnr(blurred, sharp) + 10


@BOUNDARIES
@pytest.mark.parametrize(
    ("size", "psf_size"),
    [((1, 1), (1, 1)), ((1, 37), (1, 5)), ((53, 2), (4, 1)), ((3, 5), (3, 5)), ((59, 61), (59, 61))],
)
def test_tiny_and_thin_pictures_and_psfs_as_large(size, psf_size, boundary):
    psf, ramp = np.ones(psf_size), np.add.outer(np.linspace(0, 1, size[0]), np.linspace(0, 1, size[1]))
    blurred = scipy.ndimage.convolve(ramp, psf / psf.sum(), mode="wrap" if boundary == "circular" else "nearest")
    restored = bpnp.deblur(blurred, psf, boundary=boundary)
    assert restored.shape == size
    assert np.abs(restored - ramp).max() < 1.1


def test_solve_reports_in_the_users_units():
    seen = []
    result = bpnp.Deblurrer(HOOK, boundary="circular").solve(255 * np.stack([BLURRED] * 2), callback=seen.append)
    assert (result.iterations, result.converged, result.residuals.shape) == (8, None, (8, 2))
    misfit = scipy.ndimage.convolve(BLURRED, HOOK[..., None], mode="wrap") - BLURRED
    np.testing.assert_allclose(result.residuals[0], 255 * np.linalg.norm(misfit), rtol=1e-4)
    assert [step.iterations for step in seen] == list(range(1, 9))
    assert not np.array_equal(seen[0].image, seen[-1].image)
    assert np.array_equal(result.image, bpnp.deblur(255 * np.stack([BLURRED] * 2), HOOK, boundary="circular"))


def test_a_deblurrer_is_reusable_picklable_and_shareable():
    psf = HOOK.copy()
    plan = bpnp.Deblurrer(psf)
    psf[:] = 1
    pictures = [BLURRED, BLURRED[:40], BLURRED[..., 0], BLURRED[::-1]]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(plan, pictures))
    for picture, result in zip(pictures, results, strict=True):
        assert np.abs(result - bpnp.deblur(picture, HOOK)).max() < 1e-4
    assert np.array_equal(pickle.loads(pickle.dumps(plan))(BLURRED), plan(BLURRED))


def test_torchs_global_modes_do_not_leak_in():
    tensor = torch.from_numpy(BLURRED).float().permute(2, 0, 1)
    expected = bpnp.deblur(tensor, HOOK)
    with torch.inference_mode(), torch.autocast("cpu"):
        assert torch.equal(bpnp.deblur(tensor, HOOK), expected)
    assert torch.equal(bpnp.deblur(tensor.clone().requires_grad_(), HOOK), expected)
    torch.set_default_dtype(torch.float64)
    try:
        torch.testing.assert_close(bpnp.deblur(tensor, HOOK), expected, atol=1e-4, rtol=0)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_users_denoiser_and_more_steps():
    def smooth(x, sigma):
        assert sigma.shape == (1,)
        return torch.lerp(x, torch.nn.functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False), 0.5)

    for method in (bpnp.methods.Fast(denoiser=smooth), bpnp.methods.Fast(iterations=12)):
        result = bpnp.Deblurrer(HOOK, method=method).solve(BLURRED)
        assert result.iterations == method.iterations
        assert psnr(result.image, SHARP) > psnr(BLURRED, SHARP) + 2


def with_pixel(value):
    picture = BLURRED.copy()
    picture[3, 4, 0] = value
    return picture


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"image": with_pixel(np.nan)}, "image has 1 NaN or infinite"),
        ({"image": with_pixel(-np.inf)}, "image has 1 NaN or infinite"),
        ({"image": np.zeros((0, 9))}, "image is empty"),
        ({"image": np.zeros(9)}, "fits no layout"),
        ({"image": np.zeros((1, 1, 9, 9, 3))}, "fits no layout"),
        ({"image": BLURRED + 0j}, "image .* real numbers"),
        ({"image": "photo.png"}, "image is the text"),
        ({"image": np.ma.masked_less(with_pixel(-9999), -1)}, "image has 1 masked"),
        ({"channel_axis": 1.5}, "channel_axis is 1.5"),
        ({"image": np.zeros((2, 3, 40, 40))}, "order of the image's axes"),
        ({"image": np.float16(6e4 * (BLURRED > 0.5))}, "overflows torch.float16"),
        ({"psf": np.zeros((3, 3))}, "psf is all zero"),
        ({"psf": np.full((3, 3), np.inf)}, "psf has 9 NaN"),
        ({"psf": np.array([[1, -1]])}, "psf sums to 0"),
        ({"psf": np.ones((99, 3))}, "psf is 99×3, larger"),
        ({"psf": np.ones(3)}, r"psf has shape \(3,\)"),
        ({"psf": np.ones((2, 3, 3))}, "psf was read as 1 image.* 2 channel"),
        ({"noise": -1}, "noise is -1"),
        ({"noise": np.nan}, "noise is nan"),
        ({"noise": [1, 2]}, "noise has shape"),
        ({"method": "magic"}, "method 'magic' .* fast"),
        ({"method": bpnp.methods.Fast(denoiser=lambda x, sigma: x[0].numpy())}, "denoiser returned shape"),
        ({"boundary": "reflect"}, "boundary 'reflect'"),
        ({"channel_axis": 3}, "channel_axis is 3"),
        ({"data_range": (1, 1)}, r"data_range is \(1, 1\)"),
        ({"data_range": 255}, "data_range is 255"),
        ({"dtype": "complex64"}, "dtype is 'complex64'"),
        ({"precision": "half"}, "precision 'half'"),
        ({"device": "cuda:99"}, "device is 'cuda:99'"),
        ({"device": "gpu"}, "device 'gpu'"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        bpnp.deblur(**{"image": BLURRED, "psf": HOOK} | arguments)
