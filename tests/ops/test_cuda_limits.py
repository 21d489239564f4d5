import mmap

import pytest
import torch

import bpnp_cuda as bpnp
from bpnp_cuda.ops import native


def far_apart(x, axis):
    """A copy of x whose last entry along `axis` is over 2³¹ elements from its first."""
    strides = list(x.stride())
    strides[axis] = 2**31 // (x.shape[axis] - 1) + x.numel()
    size = strides[axis] * (x.shape[axis] - 1) + x.numel()
    if x.is_cuda and torch.cuda.mem_get_info(x.device)[0] < 5 * size:
        pytest.skip("needs 11 GB on the GPU")
    # Pages that are never touched cost nothing.
    memory = x.new_empty(size) if x.is_cuda else torch.frombuffer(mmap.mmap(-1, 4 * size), dtype=x.dtype)
    return memory.as_strided(x.shape, strides).copy_(x)


@pytest.mark.parametrize("axis", range(4))
def test_pixels_that_are_far_apart(cuda_device, axis):
    x = torch.rand(2, 3, 5, 6, device=cuda_device)
    spread, net = far_apart(x, axis), bpnp.DnCNN(3, 2, 8).to(cuda_device).requires_grad_(False)
    assert torch.equal(net(spread, turn=7), net(x, turn=7))
    assert torch.equal(bpnp.NLM(3, 1)(spread, 0.3), bpnp.NLM(3, 1)(x, 0.3))


@pytest.mark.parametrize("mode", ["fast", "slow", "guided"])
def test_nlm_one_image_at_a_time_changes_no_bit(cuda_device, mode):
    x, sigma = torch.rand(3, 4, 9, 35, device=cuda_device), torch.tensor([0.2, 0.3, 0.4], device=cuda_device)
    denoise = bpnp.NLM(3, 1, fast_mode=mode == "fast", guide=x.flip(2)[:, :2] if mode == "guided" else None)
    expected = denoise(x, sigma)
    native.cores[cuda_device.type].tuning["buffer_bytes"] = 1
    assert torch.equal(denoise(x, sigma), expected)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("patch", [17, 19, 35])
def test_nlm_patches_wider_than_a_shuffle_reaches(cuda_device, patch, fast):
    x, denoise = torch.rand(1, 1, 6, 20), bpnp.NLM(patch, 1, fast_mode=fast)
    with bpnp.backend("torch"):
        expected = denoise(x.double(), 0.25)
    assert (denoise(x.to(cuda_device), 0.25).cpu() - expected).abs().max() < 1e-5


@pytest.mark.parametrize("boundary", ["unknown", "circular"])
@pytest.mark.parametrize("star", [0, 1e4])  # which takes half precision past its range
def test_a_whole_deblur_matches_the_twins(cuda_device, boundary, star):
    psf = torch.from_numpy(bpnp.psf.gaussian(1.0, size=5))
    sharp = (torch.arange(32) // 5 % 2 + torch.arange(24)[:, None] / 30).double()
    sharp[6, 8] += star
    y = torch.conv2d(sharp[None], psf[None, None].double())[0].float() + 0.01 * torch.randn(20, 28)
    options = {"noise": 0.01, "boundary": boundary}
    ours = bpnp.deblur(y.to(cuda_device), psf, **options)
    with bpnp.backend("torch"):
        expected = bpnp.deblur(y, psf, **options)
    assert ours.device == cuda_device
    assert (ours.cpu() - expected).abs().max() < 2e-3 + 2**-11 * star  # the star rounded once to half precision
