import numpy as np
import pytest
import scipy.ndimage
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import bpnp_cuda as bpnp
from bpnp_cuda.ops import native
from bpnp_cuda.ops.backproject import Spectrum, Transfer, apply_filter


def random_psf(*shape):
    psf = torch.rand(shape, dtype=torch.float64)
    return psf / psf.sum((-2, -1), keepdim=True)


def dense_blur(psf, height, width):
    """H as a matrix, straight from the definition of convolution."""
    matrix = np.zeros((height, width, height, width))
    for y, x, i, j in np.ndindex(height, width, *psf.shape):
        matrix[y, x, (y - i + len(psf) // 2) % height, (x - j + psf.shape[1] // 2) % width] += psf[i, j]
    return matrix.reshape(height * width, -1)


def assert_step_matches_float64(device, shape, psf_shape, epsilon=0.05, eta=1.0):
    psf, x, y = random_psf(*psf_shape), torch.rand(shape), torch.rand(shape)
    ours, residual = bpnp.BackProjection(psf, y.to(device)).step(x.to(device), epsilon, eta)
    with bpnp.backend("torch"):
        expected, expected_residual = bpnp.BackProjection(psf, y.double()).step(x.double(), epsilon, eta)
    assert (ours.cpu() - expected).abs().max() < 1e-5, shape  # measured: 3e-6
    torch.testing.assert_close(residual.cpu().double(), expected_residual, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("psf_shape", [(3, 3), (4, 2), (1, 5), (7, 10)])
def test_step_is_the_dense_formula(device, backend, psf_shape):
    psf, x, y = 2 * random_psf(*psf_shape), torch.rand(1, 1, 7, 10), torch.rand(1, 1, 7, 10)
    blur = dense_blur(psf.numpy(), 7, 10)
    misfit = blur @ x.numpy().ravel() - y.numpy().ravel()
    expected = x.numpy().ravel() - 1.5 * blur.T @ np.linalg.solve(blur @ blur.T + 0.02 * np.eye(70), misfit)
    with bpnp.backend(backend):
        ours, residual = bpnp.BackProjection(psf, y.to(device)).step(x.to(device), epsilon=0.02, eta=1.5)
    assert np.abs(ours.cpu().numpy().ravel() - expected).max() < 1e-5
    assert residual.item() == pytest.approx(np.linalg.norm(misfit), rel=1e-5)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_epsilon_zero_is_the_pseudoinverse(device, backend):
    psf, x, y = np.full((3, 3), 1 / 9), torch.rand(1, 1, 6, 9), torch.rand(1, 1, 6, 9)  # Ĥ has exact zeros
    blur = dense_blur(psf, 6, 9)
    expected = x.numpy().ravel() - np.linalg.pinv(blur, 1e-9) @ (blur @ x.numpy().ravel() - y.numpy().ravel())
    with bpnp.backend(backend):
        ours, _ = bpnp.BackProjection(psf, y.to(device)).step(x.to(device), epsilon=0)
    assert np.abs(ours.cpu().numpy().ravel() - expected).max() < 2e-5


def test_every_short_length(device):
    for length in range(1, 71):
        assert_step_matches_float64(device, (1, 1, length, 71 - length), (min(length, 3), min(71 - length, 4)))


@pytest.mark.parametrize(
    "size",
    [(256, 256), (321, 481), (127, 131), (2 * 139, 3 * 137), (1080, 6), (5, 1920), (1009, 3), (131 * 137, 1), (1, 1)],
)
def test_long_and_prime_lengths(device, size):
    assert_step_matches_float64(device, (1, 1, *size), (min(size[0], 5), min(size[1], 5)))


SMOOTH = [n for n in range(6, 130) if 30**7 % n == 0 and n != 8]  # with two or more stages on a GPU


def test_every_short_smooth_length(device):
    for height, pairs in zip(SMOOTH, reversed(SMOOTH), strict=True):
        assert_step_matches_float64(device, (1, 2, height, 2 * pairs), (3, 4))


@pytest.mark.parametrize(
    ("height", "width", "covered"),
    [
        *[(*size, True) for size in [(540, 12), (6, 1080), (2187, 12), (4096, 12), (6, 6912), (6, 6250)]],
        *[(*size, False) for size in [(4320, 12), (6, 7290), (12, 375), (14, 12), (8, 12), (12, 16)]],
    ],
)
def test_either_side_of_what_the_gpus_ffts_cover(cuda_device, height, width, covered):
    assert native.cores[cuda_device.type].has_fft(height, width) == covered
    assert_step_matches_float64(cuda_device, (1, 2, height, width), (3, 3))


@pytest.mark.parametrize("lanes", [1, 2, 4, 8, 16])
def test_tuning_changes_no_pixel(cuda_device, lanes):
    psf, x, y = random_psf(5, 3, 5, 5), *torch.rand(2, 5, 3, 30, 72, device=cuda_device)
    expected = bpnp.BackProjection(psf, y).step(x)
    native.cores[cuda_device.type].tuning.update(fft_lanes=lanes, buffer_bytes=40_000)  # four planes at once
    ours = bpnp.BackProjection(psf, y).step(x)
    assert torch.equal(ours[0], expected[0])
    torch.testing.assert_close(ours[1], expected[1])


def test_a_view_that_starts_at_an_odd_float(device):
    x = torch.rand(1 + 12 * 20, device=device)[1:].view(1, 1, 12, 20)
    step = bpnp.BackProjection(random_psf(3, 3), x.flip(2)).step
    assert torch.equal(step(x)[0], step(x.clone())[0])


@given(st.integers(1, 3), st.integers(1, 4), st.integers(3, 40), st.integers(3, 40), st.booleans(), st.booleans())
def test_batches_with_their_own_psfs_and_steps(device, images, channels, height, width, by_image, by_channel):
    psf_shape = (images if by_image else 1, channels if by_channel else 1, 3, 2)
    epsilon, eta = 0.03 + torch.rand(images), 2 * torch.rand(images)
    assert_step_matches_float64(device, (images, channels, height, width), psf_shape, epsilon, eta)


def test_neighbours_and_threads_change_no_bit(device, set_threads):
    psf, x, y = random_psf(5, 5), torch.rand(5, 1, 96, 150, device=device), torch.rand(5, 1, 96, 150, device=device)
    set_threads(3)
    whole = bpnp.BackProjection(psf, y).step(x)
    set_threads(1)
    alone = bpnp.BackProjection(psf, y[4:]).step(x[4:])
    assert all(torch.equal(a[4:], b) for a, b in zip(whole, alone, strict=True))


def test_any_strides_and_inputs_stay(device):
    psf, x = random_psf(3, 3), torch.rand(2, 20, 36, 3, device=device).permute(0, 3, 2, 1)[:, :, ::2]
    before, step = x.clone(), bpnp.BackProjection(psf, x.flip(0)).step
    assert torch.equal(step(x)[0], step(x.contiguous())[0])
    assert torch.equal(x, before)


def test_blur_is_scipys_wrapped_convolution(device):
    psf, x = random_psf(1, 1, 4, 7), torch.rand(1, 1, 18, 25)
    ours = apply_filter(x.to(device), Transfer(psf.to(device), (18, 25)), torch.zeros(1, device=device), blur=1)
    expected = scipy.ndimage.convolve(x[0, 0].double().numpy(), psf[0, 0].numpy(), mode="wrap")
    assert np.abs(ours[0, 0].cpu().numpy() - expected).max() < 1e-6


@pytest.mark.parametrize("blur", [-1, 0, 1])
@pytest.mark.parametrize("power", [-1, 0, 1])
@pytest.mark.parametrize("size", [(30, 45), (45, 30)])
def test_filters_match_the_twin(device, blur, power, size):
    psf, x, epsilon = random_psf(2, 1, 4, 3), torch.rand(2, 3, *size), torch.tensor([0.1, 0.3])
    ours = apply_filter(x.to(device), Transfer(psf.to(device), size), epsilon.to(device), blur=blur, power=power)
    with bpnp.backend("torch"):
        expected = apply_filter(x.double(), Transfer(psf, size), epsilon.double(), blur=blur, power=power)
    assert (ours.cpu() - expected).abs().max() < 1e-5


def op_arguments(device="cpu"):
    x, ones = torch.rand(2, 3, 12, 20, device=device), torch.ones(2, device=device)
    transfer = Transfer(random_psf(1, 1, 3, 3).to(device), (12, 20)).form(x, native=True)
    return [x, transfer, Spectrum(x.flip(0)).form(x, native=True), 0.1 * ones, ones]


def test_opcheck():
    x, transfer, _, epsilon, _ = arguments = op_arguments()
    for op, given_arguments in [
        (torch.ops.bpnp.spectrum, [x]),
        (torch.ops.bpnp.back_project, arguments),
        (torch.ops.bpnp.apply_filter, [x, transfer, epsilon, -1, -1]),
    ]:
        assert set(torch.library.opcheck(op, tuple(given_arguments)).values()) == {"SUCCESS"}


@pytest.mark.parametrize("index", range(5))
@pytest.mark.parametrize("spoil", [lambda t: t[..., :-1], torch.Tensor.double])
def test_the_op_refuses_what_the_kernel_cannot_read(device, index, spoil):
    arguments = op_arguments(device)
    arguments[index] = spoil(arguments[index])
    with pytest.raises(ValueError, match="must be contiguous"):
        torch.ops.bpnp.back_project(*arguments)


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_gram_matrix_keeps_its_zeros(device, backend):
    psf, x = np.full((3, 3), 1 / 9), torch.rand(1, 1, 6, 12)
    blur, transfer = dense_blur(psf, 6, 12), Transfer(torch.tensor(psf, device=device)[None, None], (6, 12))
    with bpnp.backend(backend):
        ours = apply_filter(x.to(device), transfer, torch.zeros(1, device=device), power=1)
    assert np.abs(ours.cpu().numpy().ravel() - blur @ blur.T @ x.numpy().ravel()).max() < 1e-6


def test_forward_mode_keeps_its_tangents():
    x, tangent = torch.rand(2, 1, 1, 6, 12)
    step = bpnp.BackProjection(random_psf(3, 3), torch.zeros_like(x)).step  # with y = 0 it is linear
    with pytest.warns(RuntimeWarning, match="forward-mode"):
        _, functional = torch.func.jvp(lambda x: step(x)[0], (x,), (tangent,))
    with forward_ad.dual_level():
        dual = forward_ad.unpack_dual(step(forward_ad.make_dual(x, tangent))[0]).tangent
    torch.testing.assert_close([functional, dual], [step(tangent)[0]] * 2)
    _, of_constant = torch.func.jvp(lambda gain: gain * step(x)[0], (torch.ones(()),), (torch.ones(()),))
    torch.testing.assert_close(of_constant, step(x)[0])


def test_whatever_watches_torch_sees_the_op():
    x = torch.rand(1, 1, 6, 12)
    step = bpnp.BackProjection(random_psf(3, 3), x.flip(2)).step
    assert "bpnp.back_project" in make_fx(lambda x: step(x))(x).code
    negated = torch.complex(x, x).conj().imag  # only a bit says so
    assert torch.equal(step(negated)[0], step(-x)[0])
