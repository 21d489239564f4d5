import io

import numpy as np
import pytest
import scipy.ndimage
from pictures import photograph, psnr, scene
from PIL import Image

import bpnp_cuda as bpnp

PSF = bpnp.psf.disk(3)


@pytest.mark.parametrize("colour", [True, False])
@pytest.mark.parametrize("noise", [0.005, 0.03, 0.15])
def test_white_noise_is_found(colour, noise):
    blurred, _ = photograph(scene(128, 128, colour), PSF, noise)
    assert bpnp.Deblurrer(PSF).solve(blurred).noise == pytest.approx(noise, rel=0.15)


def test_black_padding_does_not_hide_the_noise():
    blurred = np.pad(photograph(scene(40, 200, colour=False), PSF, 0.02)[0], ((0, 0), (0, 400)))
    assert bpnp.Deblurrer(PSF).solve(blurred).noise == pytest.approx(0.02, rel=0.2)


def as_jpeg(picture):
    file = io.BytesIO()
    Image.fromarray((255 * picture.clip(0, 1)).round().astype(np.uint8)).save(file, "JPEG", quality=85)
    return np.array(Image.open(file)) / 255


def with_smooth_noise(picture):
    return picture + scipy.ndimage.gaussian_filter(
        np.random.default_rng(1).normal(0, 0.03, picture.shape), (0.8, 0.8, 0)
    )


@pytest.mark.parametrize("spoil", [as_jpeg, with_smooth_noise])
def test_noise_that_is_not_white_is_allowed_for(spoil):
    blurred, sharp = photograph(scene(160, 160), PSF, 0.002)
    blurred = spoil(blurred)
    best = max(psnr(bpnp.deblur(blurred, PSF, noise=noise), sharp) for noise in (0.008, 0.016, 0.032))
    assert psnr(bpnp.deblur(blurred, PSF), sharp) > best - 0.7
