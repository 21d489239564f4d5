import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from bpnp_cuda import psf


def moments(kernel):
    """The centroid and the covariance, with x to the right and y up."""
    rows, columns = np.indices(kernel.shape)
    points = np.stack([columns - kernel.shape[1] // 2, kernel.shape[0] // 2 - rows]).reshape(2, -1)
    return points @ kernel.ravel(), np.cov(points, aweights=kernel.ravel(), ddof=0)


def test_gaussian_is_scipys():
    point = np.zeros((25, 25))
    point[12, 12] = 1
    assert np.allclose(psf.gaussian(1.6, size=25), ndimage.gaussian_filter(point, 1.6, radius=12, mode="constant"))


def test_fwhm_is_the_width_at_half_height():
    kernel = psf.gaussian(fwhm=6)
    middle = len(kernel) // 2
    assert kernel[middle, middle + 3] == pytest.approx(kernel.max() / 2)


def test_even_sizes_are_centred_at_half_the_size():
    assert np.unravel_index(psf.gaussian(1, size=8).argmax(), (8, 8)) == (4, 4)
    assert np.array_equal(psf.box(4), np.full((4, 4), 1 / 16))


@pytest.mark.parametrize("radius", [0.2, 0.6, 1, 2.5, 4.3])
def test_disk_is_the_covered_area(radius):
    kernel = psf.disk(radius)
    fine = (np.arange(len(kernel) * 100) + 0.5) / 100 - len(kernel) / 2
    covered = (np.hypot(fine, fine[:, None]) < radius).reshape(len(kernel), 100, -1, 100).sum((1, 3))
    assert abs(kernel - covered / covered.sum()).max() < 5e-4
    assert covered.sum() / 1e4 == pytest.approx(np.pi * radius**2, rel=0.02)


def test_level_motion_is_a_box():
    assert np.allclose(psf.motion(9, 0)[4], 1 / 9)
    assert np.allclose(psf.motion(9, 90)[:, 4], 1 / 9)


@given(st.floats(8, 40), st.floats(-360, 360))
def test_motion_has_its_length_and_turns_anticlockwise(length, degrees):
    kernel = psf.motion(length, degrees)
    centre, covariance = moments(kernel)
    variances, directions = np.linalg.eigh(covariance)
    assert kernel.dtype == np.float64 and kernel.sum() == pytest.approx(1) and abs(centre).max() < 1e-9
    assert np.sqrt(12 * variances[1]) == pytest.approx(length, rel=0.05)
    assert abs(directions[:, 1] @ [np.cos(np.radians(degrees)), np.sin(np.radians(degrees))]) > 0.999


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("gaussian:1.6", psf.gaussian(1.6)),
        ("Gaussian:fwhm=3.8", psf.gaussian(fwhm=3.8)),
        ("gaussian:1.6,size=25", psf.gaussian(1.6, 25)),
        ("box:9", psf.box(9)),
        ("disk:4", psf.disk(4)),
        ("motion:15, -30", psf.motion(15, -30)),
    ],
)
def test_descriptions(text, expected):
    assert np.array_equal(psf.parse(text), expected)


@pytest.mark.parametrize(
    "text",
    [
        "gaussian",
        "gaussian:1,6",
        "gaussian:-1",
        "gaussian:nan",
        "gaussian:1e9",
        "gaussian:w=3",
        "gaussian:sigma=1,fwhm=2",
        "box:2.5",
        "box:0",
        "box:3,3",
        "disk:x",
        "disk:inf",
        "motion:5,inf",
        "airy:3",
    ],
)
def test_bad_descriptions_are_named(text):
    with pytest.raises(ValueError, match=f"psf '{text}'"):
        psf.parse(text)
