import numpy as np
import pytest
import scipy.ndimage
import torch

import bpnp_cuda as bpnp

dpir = bpnp.interop.dpir


def matrix(psf, size, sf):
    """Circular blur, then decimation, from SciPy."""
    impulses = np.eye(size[0] * size[1]).reshape(-1, *size)
    centred = np.pad(psf, [(0, 1 - length % 2) for length in psf.shape])
    return scipy.ndimage.convolve(impulses, centred[None], mode="wrap")[:, ::sf, ::sf].reshape(len(impulses), -1).T


def solve(x, y, k, alpha, sf, extra=0):
    x, out = x.double().numpy(), np.empty(x.shape)
    y, k = (t.double().expand(*x.shape[:2], -1, -1).numpy() for t in (y, k))
    alpha = np.broadcast_to(np.asarray(alpha), (*x.shape[:2], 1, 1))
    for at in np.ndindex(x.shape[:2]):
        A, weight = matrix(k[at], x.shape[2:], sf), alpha[at].item()
        right = A.T @ y[at].ravel() + weight * x[at].ravel() + np.ravel(extra)
        out[at] = np.linalg.solve(A.T @ A + weight * np.eye(A.shape[1]), right).reshape(x.shape[2:])
    return torch.from_numpy(out).float()


def problem(sf, psf_shape=(1, 1, 3, 4)):
    k = torch.rand(psf_shape)
    return torch.rand(2, 3, 5 * sf, 6 * sf), torch.rand(2, 3, 5, 6), k / k.sum((2, 3), keepdim=True)


@pytest.mark.parametrize("sf", [1, 2, 3])
@pytest.mark.parametrize("psf_shape", [(1, 1, 3, 4), (2, 3, 4, 5)])
@pytest.mark.parametrize("alpha_shape", [None, (), (1, 1, 1, 1), (2, 1, 1, 1), (1, 3, 1, 1)])
def test_solves_the_normal_equations(sf, psf_shape, alpha_shape):
    x, y, k = problem(sf, psf_shape)
    alpha = 0.1 if alpha_shape is None else 0.02 + torch.rand(alpha_shape)
    actual = dpir.data_solution(x, *dpir.pre_calculate(y, k, sf), alpha, sf)
    torch.testing.assert_close(actual, solve(x, y, k, alpha, sf), atol=1e-5, rtol=0)


def test_a_tiny_alpha_loses_no_accuracy():
    x, y, k = problem(2)
    actual = dpir.data_solution(x, *dpir.pre_calculate(y, k, 2), 1e-6, 2)
    torch.testing.assert_close(actual, solve(x, y, k, 1e-6, 2), atol=1e-4, rtol=0)


def test_the_spectra_are_dpirs():
    _, y, k = problem(2, (1, 1, 3, 3))
    FB, FBC, F2B, FBFy = dpir.pre_calculate(y, k, 2)
    expected = np.fft.fft2(matrix(k[0, 0].numpy(), (10, 12), 1)[:, 0].reshape(10, 12))
    spread = np.kron(y.numpy(), [[1, 0], [0, 0]])
    references = expected, expected.conj(), abs(expected) ** 2, expected.conj() * np.fft.fft2(spread)
    for actual, reference in zip((FB[0, 0], FBC[0, 0], F2B[0, 0], FBFy), references, strict=True):
        np.testing.assert_allclose(actual.numpy(force=True), reference, atol=1e-5)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("sf", [1, 2])
def test_changed_spectra_are_obeyed(mode, sf):
    x, y, k = problem(sf)
    extra = torch.rand(x.shape[2:])
    with mode():
        FB, FBC, F2B, FBFy = dpir.pre_calculate(y, k, sf)
        other = dpir.pre_calculate(y.flip(3), k, sf)[3]
        swapped = dpir.data_solution(x, FB, FBC, F2B, other, 0.5, sf)
        FBFy += torch.fft.fft2(extra)
        changed = dpir.data_solution(x, FB, FBC, F2B, FBFy, 0.5, sf)
    torch.testing.assert_close(swapped, solve(x, y.flip(3), k, 0.5, sf), atol=1e-5, rtol=0)
    torch.testing.assert_close(changed, solve(x, y, k, 0.5, sf, extra.numpy()), atol=1e-5, rtol=0)


def test_dpirs_own_call_is_the_native_step():
    x, y, k = problem(1)
    actual = dpir.data_solution(x, *dpir.pre_calculate(y, k, 1), torch.full((1, 1, 1, 1), 0.25), 1)
    assert torch.equal(actual, bpnp.BackProjection(k, y).step(x, 0.25)[0])


def test_one_picture_with_several_psfs():
    x, y, k = problem(1, (2, 1, 3, 3))
    actual = dpir.data_solution(x, *dpir.pre_calculate(y[:1], k, 1), 0.1, 1)
    torch.testing.assert_close(actual, solve(x, y[:1], k, 0.1, 1), atol=1e-5, rtol=0)


@pytest.mark.filterwarnings("ignore:.*twins")
@pytest.mark.parametrize("sf", [1, 2])
def test_gradients(sf):
    shapes = (1, 1, 3 * sf, 4 * sf), (1, 1, 3, 4), (1, 1, 2, 3), (1, 1, 1, 1)
    inputs = [(0.1 + torch.rand(shape, dtype=torch.float64)).requires_grad_() for shape in shapes]
    assert torch.autograd.gradcheck(
        lambda x, y, k, alpha: dpir.data_solution(x, *dpir.pre_calculate(y, k, sf), alpha, sf), inputs
    )


def test_bad_arguments():
    x, y, k = problem(2)
    spectra = dpir.pre_calculate(y, k, 2)
    for call, message in [
        (lambda: dpir.pre_calculate(y, k, 1.5), "sf is 1.5"),
        (lambda: dpir.pre_calculate(y, k, 0), "sf is 0"),
        (lambda: dpir.pre_calculate(y, k[0, 0], 1), "k is"),
        (lambda: dpir.pre_calculate(y, 0 * k, 1), "all zero"),
        (lambda: dpir.pre_calculate(y, torch.ones(1, 1, 9, 9), 1), "larger than the image"),
        (lambda: dpir.data_solution(y, *spectra, 0.1, 2), "times the size"),
        (lambda: dpir.data_solution(x, *spectra, 0.1, 1), "pre_calculate was given 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
