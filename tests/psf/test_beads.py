import numpy as np
import pytest
from scipy import ndimage

from bpnp_cuda import psf


def spot(size, sigma, shift=(0, 0)):
    rows, columns = np.indices((size, size)) - size // 2
    return np.exp(-((rows - shift[0]) ** 2 + (columns - shift[1]) ** 2) / (2 * sigma**2))


def bead(size=48, sigma=2, peak=3000, offset=100, noise=3, shift=(0, 0)):
    rng = np.random.default_rng(0)
    return (offset + rng.poisson(peak * spot(size, sigma, shift)) + rng.normal(0, noise, (size, size))).round()


@pytest.mark.parametrize(
    "raw",
    [
        bead(),
        bead(noise=0),
        bead(shift=(9, -7)),
        bead(size=15),
        bead(size=21, peak=30000),
        bead(size=256, offset=10),
        bead(sigma=0.8),
        *(bead(size=7, sigma=sigma, offset=1000) for sigma in (0.6, 0.7, 0.8, 1, 1.2)),
        bead(peak=200, offset=2000, noise=10),
        100 + 1000 * spot(25, 2),
        100 + 1e5 * np.pad(psf.motion(15, 30), 8),
        np.stack([spot(48, 2), bead()]),
    ],
)
def test_raw_beads_are_refused(raw):
    with pytest.raises(ValueError, match=r"raw bead.*offset.*clean"):
        psf.refuse_raw_bead(raw)


def legitimate(size):
    rng = np.random.default_rng(size)
    radius = np.hypot(*(np.indices((size, size)) - size // 2))
    yield from (psf.box(size), psf.disk(size / 2), psf.motion(size, 20), psf.motion(size, 0)[size // 2][None])
    yield from (psf.gaussian(sigma, size) for sigma in (0.3, 1, 2, 3, 5, 10, 100))
    yield from ((1 + (radius / width) ** 2) ** -power for width in (0.5, 2, 6) for power in (0.5, 1, 2.5))
    yield from (spot(size, 1) + halo * spot(size, size / 2) for halo in (0.003, 0.03, 0.3))
    yield from (np.pad(np.ones((size, size)), 1, constant_values=0.5), spot(size, 1) + 1e-7)
    yield from (rng.random((size, size)) ** power + base for power in (1, 4, 12) for base in (0, 0.01, 0.1, 5))
    yield from (rng.exponential(size=(size, size)), ndimage.gaussian_filter(rng.random((size, size)), 2))
    yield spot(size, 1.5) + rng.normal(0, 0.003, (size, size))


@pytest.mark.parametrize("size", [3, 5, 7, 8, 9, 15, 25, 64])
def test_real_psfs_pass(size):
    assert all(psf.refuse_raw_bead(kernel) is None for kernel in legitimate(size))


@pytest.mark.parametrize("size", [7, 8, 9, 11, 13])
def test_wings_rounded_to_eight_bits_pass(size):
    squared = ((np.indices((size, size)) - size // 2) ** 2).sum(0)
    kernels = [(1 + squared / width**2) ** -power for width in (0.3, 0.5, 1, 2) for power in (1, 1.5, 2.5)]
    kernels += [spot(size, core) + 0.01 * spot(size, halo) for core in (0.5, 0.7, 1) for halo in (2, 3, 4)]
    for kernel in (np.round(255 * kernel / kernel.max()) for kernel in kernels):
        assert psf.refuse_raw_bead(kernel / kernel.sum()) is None


def test_measured_psfs_pass(data):
    files = [*data.glob("kernels/*.txt"), *data.glob("photos/*_psf.png")]
    assert [psf.refuse_raw_bead(psf.load(file)) for file in files] == [None] * 12


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize("shift", [(0, 0), (6.4, -9.7)])
def test_clean_recovers_the_spot_among_a_hot_pixel_and_a_neighbour(shift, noise):
    raw = bead(noise=noise, shift=shift) + 800 * spot(48, 2, (-15, 15))
    raw[40, 40] = 60000
    kernel = psf.clean(raw.astype(np.uint16))
    assert len(kernel) % 2 == 1 and len(kernel) < 25 and kernel.sum() == pytest.approx(1)
    assert abs(kernel - psf.gaussian(2, len(kernel))).sum() < 0.04
    assert np.allclose(ndimage.center_of_mass(kernel), len(kernel) // 2, atol=0.02)
    psf.refuse_raw_bead(kernel)


def test_clean_keeps_a_streak_and_channels():
    streak = psf.motion(13, 30)
    cleaned = psf.clean([100 + 1e4 * np.pad(streak, ((3, 15), (12, 6))), bead(len(streak) + 18)], size=len(streak))
    assert abs(cleaned[0] - streak).max() < 1e-9
    assert np.allclose(cleaned.sum((1, 2)), 1)


@pytest.mark.parametrize("raw", [np.ones((9, 9)), bead(peak=0), np.full((9, 9), np.nan), np.ones(9), "bead.tif"])
def test_clean_needs_a_spot(raw):
    with pytest.raises(ValueError, match="bead"):
        psf.clean(raw)
