import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st
from pictures import HOOK, photograph, psnr, scene

import bpnp_cuda as bpnp
from bpnp_cuda import tiles


@given(st.integers(1, 30_000), st.integers(1, 30_000), st.floats(0, 1), st.booleans())
def test_tiles_keep_each_pixel_once_and_hold_the_psf(height, width, share, circular):
    psf_size = (1 + int(share * (height - 1)), 1)
    cut = tiles.cut(height, width, (min(psf_size[0] // 2, 20), 0), circular, psf_size)
    for axis, length in enumerate((height, width)):
        spans = dict.fromkeys(tile[axis] for tile in cut)
        assert [pixel for span in spans for pixel in span.kept] == list(range(length))
        assert all(span.read[span.inner] == span.kept and len(span.read) >= psf_size[axis] for span in spans)


@pytest.mark.parametrize("boundary", ["unknown", "circular"])
def test_tiled_is_as_good_as_whole_and_shows_no_seam(boundary, monkeypatch):
    sharp = np.tile(scene(90, 151, colour=False), 4)
    blurred, truth = photograph(sharp)
    if boundary == "circular":
        truth, blurred = (
            sharp,
            scipy.ndimage.convolve(sharp, HOOK, mode="wrap") + np.random.default_rng(0).normal(0, 0.01, sharp.shape),
        )
    whole = bpnp.Deblurrer(HOOK, boundary=boundary).solve(blurred)
    monkeypatch.setattr(tiles, "MOST_PIXELS", 100**2)
    assert len(tiles.cut(*blurred.shape, (2, 3), boundary == "circular", HOOK.shape)) == 2
    tiled = bpnp.Deblurrer(HOOK, boundary=boundary).solve(blurred)
    inner = (
        np.s_[4:-4, 4:-4] if boundary == "circular" else ...
    )  # tiles see the wrap as an edge, and this frame is mostly edge
    assert psnr(tiled.image[inner], truth[inner]) > psnr(whole.image[inner], truth[inner]) - 0.05
    assert np.abs(tiled.image - whole.image)[20:-20, 280:320].max() < 1 / 255
    np.testing.assert_allclose(tiled.residuals[-1], whole.residuals[-1], rtol=0.02)
