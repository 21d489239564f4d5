import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skimage.restoration import denoise_nl_means as skimage_nl_means

import bpnp_cuda as bpnp
from bpnp_cuda.ops import nlm_twin as twin
from bpnp_cuda.ops.nlm import PIXEL_TYPES

MODES = [{"fast_mode": True}, {"fast_mode": False}]


def scene(*shape, noise=0.05):
    """Stripes with sharp edges, so that weights of every size occur."""
    y, x = torch.meshgrid(torch.arange(shape[-2]), torch.arange(shape[-1]), indexing="ij")
    return 0.2 + 0.3 * ((x + 2 * y) % 23 / 23) + noise * torch.randn(shape)


def assert_close_but_for_the_cutoff(ours, expected, scale=1.0):
    """A pair within rounding of the cutoff may fall on either side of it, which moves its two pixels a little."""
    error = (ours.cpu().double() - expected).abs().amax(1) / scale
    assert (error > 3e-6).sum() <= 2 + error.numel() // 1000  # measured elsewhere: 5e-7
    assert error.max() < 2e-3


def assert_matches_skimage(device, shape, patch, distance, fast):
    x, sigma = scene(*shape), 0.04 + 0.04 * torch.rand(shape[0])
    ours = bpnp.NLM(patch, distance, strength=0.7, fast_mode=fast)(x.to(device), sigma.to(device))
    expected = [
        skimage_nl_means(image, patch, distance, 0.7 * level, fast, level, channel_axis=-1).reshape(image.shape)
        for image, level in zip(x.double().movedim(1, -1).numpy(), sigma.tolist(), strict=True)
    ]
    assert_close_but_for_the_cutoff(ours, torch.from_numpy(np.stack(expected)).movedim(-1, 1))


def guided(x, guide, sigma=0.08, patch=3, distance=2):
    return bpnp.NLM(patch, distance, guide=guide)(x, sigma)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("patch", [3, 4, 7, 9, 11, 13])
def test_each_patch_size_is_scikit_images(device, patch, channels, fast):
    assert_matches_skimage(device, (1, channels, 11, 21), patch, 2, fast)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("distance", [0, 1, 6, 11, 19])
def test_each_distance_is_scikit_images(device, distance, fast):
    assert_matches_skimage(device, (1, 1, 9, 14), 5, distance, fast)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("size", [(1, 1), (1, 9), (9, 1), (2, 2), (270, 5), (3, 1300)])
def test_tiny_images_and_seams_between_tiles(device, size, fast):
    assert_matches_skimage(device, (2, 1, *size), 5, 3, fast)


def test_large_patches_on_a_wide_image(device):
    assert_matches_skimage(device, (1, 1, 30, 450), 15, 1, True)


@given(st.tuples(*[st.integers(1, top) for top in (2, 7, 20, 40)]), st.integers(2, 8), st.integers(0, 4), st.booleans())
def test_any_batch_is_scikit_images(device, shape, patch, distance, fast):
    assert_matches_skimage(device, shape, patch, distance, fast)


@pytest.mark.parametrize("fast", [True, False])
@pytest.mark.parametrize("shape", [(2, 3, 12, 17), (1, 1, 2, 3)])
def test_the_twin_is_scikit_images(shape, fast):
    with bpnp.backend("torch"):
        assert_matches_skimage("cpu", shape, 5, 3, fast)


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("dtype", PIXEL_TYPES)
def test_each_pixel_type_and_layout(device, dtype, channels_last):
    x, level = (scene(2, 3, 9, 20) * 200).clamp(0, 255).to(dtype), torch.tensor([9.0, 12.0])
    ours = torch.ops.bpnp.nlm(x.to(device), level.to(device), level.to(device), 3, 2, True, 0.005, channels_last)
    assert ours.dtype == (torch.float32 if dtype == torch.float32 else torch.float64)
    assert ours.stride(1 if channels_last else 3) == 1
    assert_close_but_for_the_cutoff(ours, 0.005 * twin.nlm(x.double(), level.double(), level.double(), 3, 2, True))


@pytest.mark.parametrize("fast", [True, False])
def test_a_large_offset_costs_no_accuracy(device, fast):
    x, level = scene(1, 2, 12, 20).double(), torch.full((1,), 0.05, device=device)
    offset = torch.tensor([1e7, -1e5]).view(2, 1, 1)
    ours = torch.ops.bpnp.nlm((x + offset).to(device), level, level, 5, 2, fast, 1.0, False)
    assert_close_but_for_the_cutoff(ours.cpu() - offset, twin.nlm(x, level.cpu(), level.cpu(), 5, 2, fast))


@pytest.mark.parametrize("options", [*MODES, {"patch_size": 13}])
@pytest.mark.parametrize("value", [1e12, torch.inf, torch.nan])
def test_a_wild_pixel_reaches_no_further_than_its_pairs(device, options, value):
    x, denoise = scene(1, 1, 24, 40).to(device), bpnp.NLM(patch_distance=2, **options)
    reach = 2 + denoise.patch_size // 2
    near = np.s_[..., 9 - reach : 10 + reach, 9 - reach : 10 + reach]
    clean = denoise(x, 0.05)
    x[0, 0, 9, 9] = value
    spoilt = denoise(x, 0.05)
    spoilt[near] = clean[near]
    assert (spoilt - clean).abs().max() < 1e-6


@pytest.mark.parametrize("options", [*MODES, {"guide": torch.linspace(0, 1, 90).view(1, 1, 9, 10)}])
def test_no_noise_changes_nothing(device, options):
    x = scene(1, 1, 9, 10).to(device)
    assert (bpnp.NLM(3, 2, **options).to(device)(x, 0.0) - x).abs().max() < 1e-6


@pytest.mark.parametrize("mode", ["fast", "slow", "guided"])
def test_neighbours_and_threads_change_no_bit(device, set_threads, mode):
    x, sigma = scene(3, 1, 140, 24).to(device), torch.tensor([0.1, 0.02, 0.05], device=device)

    def denoise(x, sigma):
        return bpnp.NLM(5, 2, fast_mode=mode == "fast", guide=x.flip(2) if mode == "guided" else None)(x, sigma)

    set_threads(3)
    whole = denoise(x, sigma)
    set_threads(1)
    assert torch.equal(whole[2:], denoise(x[2:], sigma[2:]))


def test_any_strides_and_inputs_stay(device):
    x = scene(2, 20, 18, 3).to(device).permute(0, 3, 2, 1)[:, :, ::2]
    before = x.clone()
    assert torch.equal(bpnp.NLM(3, 2)(x, 0.1), bpnp.NLM(3, 2)(x.contiguous(), 0.1))
    assert torch.equal(guided(x, x), guided(x.contiguous(), x.contiguous()))
    assert torch.equal(x, before)


@pytest.mark.parametrize(
    ("shape", "guide_shape", "patch"),
    [((2, 3, 9, 20), (1, 1), 5), ((2, 1, 9, 20), (2, 3), 7), ((1, 4, 140, 3), (1, 2), 3), ((1, 1, 2, 700), (1, 1), 5)],
)
def test_guided_matches_the_twin(device, shape, guide_shape, patch):
    x, guide, sigma = torch.rand(shape), scene(*guide_shape, *shape[2:]), 0.05 + 0.05 * torch.rand(shape[0])
    ours = guided(x.to(device), guide.to(device), sigma.to(device), patch, 3)
    expected = twin.guided_nlm(x.double(), guide.double(), sigma.double(), patch, 3)
    assert (ours.cpu() - expected).abs().max() < 2e-6  # measured: 3e-7


@pytest.mark.parametrize("noise", [0.0, 0.01, 0.05])
def test_guided_is_a_symmetric_stochastic_matrix_with_eigenvalues_from_0_to_1(device, noise):
    basis = torch.eye(72).view(1, 72, 8, 9)
    matrix = guided(basis.to(device), scene(1, 1, 8, 9, noise=noise).to(device)).cpu().view(72, 72).double()
    assert (matrix - matrix.T).abs().max() < 1e-6
    assert (matrix.sum(0) - 1).abs().max() < 1e-6
    assert matrix.min() >= 0
    assert matrix.diagonal().mean() < 0.5
    assert torch.linalg.eigvalsh(matrix).min() > -1e-6


def test_opcheck():
    x, level = scene(2, 3, 6, 9), torch.full((2,), 0.1)
    for op, arguments in [
        (torch.ops.bpnp.nlm, (x, level, level, 3, 2, True, 1.0, False)),
        (torch.ops.bpnp.nlm, ((100 * x).byte(), level, level, 3, 2, False, 0.5, True)),
        (torch.ops.bpnp.guided_nlm, (x, x[:1, :2], level, 3, 2)),
    ]:
        assert set(torch.library.opcheck(op, arguments).values()) == {"SUCCESS"}


def test_the_ops_refuse_what_the_kernel_cannot_read(device):
    x, level = torch.rand(2, 1, 6, 9, device=device), torch.ones(2, device=device)
    for arguments in [
        (x[0], level, level, 3, 2),
        (x.half(), level, level, 3, 2),
        (x, level[:1], level, 3, 2),
        (x, level, level.double(), 3, 2),
        *[(x, level, level, patch, distance) for patch, distance in [(1, 2), (4, 2), (257, 2), (3, -1)]],
    ]:
        with pytest.raises(ValueError, match=r"must be|pass a number"):
            torch.ops.bpnp.nlm(*arguments, True, 1.0, False)
    for guide in [x[..., 1:], x.double(), x.repeat(2, 1, 1, 1), x[:, :0]]:
        with pytest.raises(ValueError, match="guide is"):
            torch.ops.bpnp.guided_nlm(x, guide, level, 3, 2)
