import dask
import dask.array as da
import numpy as np
import pytest

import bpnp_cuda as bpnp

RNG = np.random.default_rng(0)
PSF = bpnp.psf.motion(5, 30)


@pytest.mark.parametrize(
    ("shape", "dtype", "chunks", "psf", "options"),
    [
        ((20, 18), "uint16", 7, PSF, {}),
        ((3, 16, 18), "float64", (2, 8, 3), PSF, {}),
        ((2, 16, 18, 4), "uint8", (1, 16, 9, 1), PSF, {}),
        ((3, 2, 16, 16), "float32", (1, 2, 16, 16), PSF, {"channel_axis": 0, "dtype": "uint8"}),
        ((3, 16, 16), "float32", (2, 16, 16), RNG.random((3, 1, 3, 3)), {"noise": [1, 5, 20]}),
    ],
)
def test_lazy_equals_eager(shape, dtype, chunks, psf, options):
    image = (RNG.random(shape) * 255).astype(dtype)
    array = da.from_array(image, chunks)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too early")):
        lazy = bpnp.deblur(array, psf, **options)
    expected = bpnp.deblur(image, psf, **options)
    assert lazy.chunks == array.chunks and lazy.dtype == expected.dtype
    assert np.array_equal(lazy.compute(), expected)


def test_a_terabyte_costs_nothing_until_asked_for():
    lazy = bpnp.deblur(da.ones((10**4, 10**4, 10**4), dtype="uint8", chunks=(10, -1, -1)), PSF)
    assert lazy.shape == (10**4,) * 3


@pytest.mark.parametrize(("psf", "noise"), [(bpnp.psf.box(17), None), (np.ones((2, 1, 3, 3)), None), (PSF, [1, 2])])
def test_bad_arguments_are_refused_at_once(psf, noise):
    with pytest.raises(ValueError, match=r"psf|noise"):
        bpnp.deblur(da.ones((3, 16, 16)), psf, noise=noise)
