import pickle

import pytest
import torch

import bpnp_cuda as bpnp


@pytest.fixture
def clean():
    return (torch.arange(48) // 12 % 2 * 0.6).expand(2, 3, 40, 48)


@pytest.mark.parametrize("mode", ["fast", "slow", "guided"])
def test_the_defaults_remove_most_of_the_noise(clean, mode):
    noisy = clean + 0.1 * torch.randn(clean.shape)
    denoise = bpnp.NLM(fast_mode=mode == "fast", guide=noisy if mode == "guided" else None)
    assert (denoise(noisy, 0.1) - clean).std() < 0.05


def test_it_is_scikit_images_rule_of_thumb():
    x = torch.rand(1, 1, 12, 14)
    for fast, strength in [(True, 0.8), (False, 0.6)]:
        expected = bpnp.denoise_nl_means(x[0, 0], 5, 6, strength * 0.2, fast, 0.2)
        torch.testing.assert_close(bpnp.NLM(fast_mode=fast)(x, 0.2)[0, 0], expected)


def test_a_guide_makes_plug_and_play_converge(clean):
    blur = torch.full((3, 3), 1 / 9)
    y = torch.nn.functional.avg_pool2d(clean, 3, 1, 1) + 0.02 * torch.randn(clean.shape)
    data, denoise, x, moves = bpnp.BackProjection(blur, y), bpnp.NLM(guide=y), y, []
    for _ in range(20):
        x, before = denoise(data.step(x)[0], 0.05), x
        moves.append(float((x - before).norm()))
    assert moves == sorted(moves, reverse=True)
    assert moves[-1] < 0.02 * moves[0]


def test_the_guide_is_a_copy_that_travels_with_the_module():
    x, guide = torch.rand(2, 1, 1, 10, 12)
    denoise = bpnp.NLM(3, 2, guide=guide)
    expected = denoise(x, 0.3)
    guide.zero_()
    assert torch.equal(pickle.loads(pickle.dumps(denoise))(x, 0.3), expected)
    denoise.guide = guide
    assert not torch.equal(denoise(x, 0.3), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_keep_their_type(dtype):
    x = torch.rand(1, 1, 10, 12).to(dtype)
    assert torch.equal(bpnp.NLM(3, 2)(x, 0.2), bpnp.NLM(3, 2)(x.float(), 0.2).to(dtype))


@pytest.mark.parametrize("guide", [None, torch.linspace(0, 1, 20).view(1, 1, 4, 5)])
def test_gradients_come_from_the_twin(guide):
    x = torch.rand(1, 1, 4, 5, dtype=torch.float64, requires_grad=True)
    sigma = torch.tensor([0.25], dtype=torch.float64, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="twins"):
        assert torch.autograd.gradcheck(bpnp.NLM(3, 1, guide=guide), (x, sigma), fast_mode=True)


@pytest.mark.parametrize(
    ("options", "sigma", "message"),
    [
        ({"patch_size": 1}, 0.1, "patch_size is 1"),
        ({"patch_distance": -1}, 0.1, "patch_distance is -1"),
        ({"patch_distance": 10**6}, 0.1, "patch_distance is 1000000"),
        ({"strength": 0}, 0.1, "strength is 0"),
        ({"guide": torch.zeros(8, 8)}, 0.1, "guide is"),
        ({"guide": torch.zeros(1, 1, 8, 9)}, 0.1, "guide is"),
        ({"guide": torch.zeros(3, 1, 8, 8)}, 0.1, "guide is"),
        ({}, -0.1, "sigma is -0.1"),
        ({}, float("nan"), "sigma is nan"),
        ({}, None, "sigma is None"),
        ({}, torch.ones(3), "sigma has shape"),
    ],
)
def test_bad_arguments_are_named(options, sigma, message):
    with pytest.raises(ValueError, match=message):
        bpnp.NLM(**options)(torch.rand(2, 1, 8, 8), sigma)
