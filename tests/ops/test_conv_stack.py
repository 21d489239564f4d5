import itertools
import math

import numpy as np
import pytest
import scipy.signal
import torch
from hypothesis import given
from hypothesis import strategies as st

import bpnp_cuda as bpnp
from bpnp_cuda.denoisers.model_file import SHIPPED, load_model
from bpnp_cuda.ops import native
from bpnp_cuda.ops.conv_stack import conv_stack
from bpnp_cuda.ops.conv_stack_twin import Layer, Wiring


def random_layers(widths, slope=0.1):
    return [
        Layer(torch.randn(b, a, 3, 3) / (6 * a) ** 0.5, 0.1 * torch.randn(b), slope)
        for a, b in itertools.pairwise(widths)
    ]


def moved(layers, device):
    return [Layer._make(f.to(device) if isinstance(f, torch.Tensor) else f for f in layer) for layer in layers]


def relative_error(device, x, layers, wiring=Wiring(), level=None, reduced=False):  # noqa: B008
    on_device = x.to(device), moved(layers, device), wiring, None if level is None else level.to(device)
    ours = conv_stack(*on_device, reduced=reduced)
    with bpnp.backend("torch"):
        expected = conv_stack(x.double(), layers, wiring, None if level is None else level.double())
    assert ours.shape == expected.shape
    return float((ours.cpu() - expected).abs().max() / max(1, expected.abs().max()))


def assert_matches_float64(*arguments):
    assert relative_error(*arguments) < 3e-5  # measured: 8e-6


@pytest.fixture(params=["tf32", "reduced"])
def reduced(request, cuda_device, monkeypatch):
    """Each of a GPU's two ways with eleven bits, as the argument that conv_stack then takes."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", request.param == "tf32")
    return request.param == "reduced"


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_a_layer_is_scipys_correlation(device, backend):
    x, (layer,) = torch.rand(1, 2, 9, 14), random_layers([2, 3])
    sums = [sum(scipy.signal.correlate2d(x[0, i], layer.weight[o, i], "same") for i in range(2)) for o in range(3)]
    expected = np.stack(sums) + layer.bias.numpy()[:, None, None]
    with bpnp.backend(backend):
        ours = conv_stack(x.to(device), moved([layer], device), Wiring())
    assert np.abs(ours[0].cpu().numpy() - np.maximum(expected, 0.1 * expected)).max() < 1e-5


@pytest.mark.parametrize("width", [1, 7, 16, 24, 48, 64, 65, 112])
def test_any_width(device, width):
    assert_matches_float64(device, torch.rand(1, 3, 13, 22), random_layers([3, width, width, 2]))


@given(
    st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 40), st.integers(1, 40)),
    st.builds(Wiring, st.integers(-1, 1), st.integers(1, 3), st.booleans(), st.booleans(), st.integers(0, 7)),
    st.integers(0, 3),
    st.booleans(),
)
def test_any_shape_and_wiring(device, shape, wiring, inner_layers, conditioned):
    outer = shape[1] * wiring.shuffle**2
    layers = random_layers([outer, *[20] * inner_layers, outer])
    level = 0.5 + torch.rand(shape[0]) if conditioned else None
    assert_matches_float64(device, 1.4 * torch.rand(shape) - 0.2, layers, wiring, level)


@pytest.mark.parametrize("turn", range(8))
def test_every_turn_of_an_odd_picture(device, turn):
    wiring = Wiring(skip=-1, shuffle=2, replicate=True, turn=turn)
    assert_matches_float64(
        device, torch.rand(2, 3, 37, 71), random_layers([12, 16, 12]), wiring, torch.tensor([0.5, 2])
    )


@pytest.mark.parametrize(
    "shape", [(2, 8, 37, 50), (1, 8, 150, 330), (3, 8, 30, 1700), (40, 8, 22, 26), (1, 8, 7000, 2)]
)
def test_bands_with_shortcuts_and_scales(device, shape, set_threads):
    if native.cores[device.type].name.startswith("emulator") and math.prod(shape) > 50_000:
        pytest.skip("sized to cross the processor's bands; the emulator's tiles are crossed by the first shape")
    set_threads(1)  # the smallest bands
    layers = random_layers([8] * 6, slope=0.0)
    layers[1] = layers[1]._replace(shortcut=2, slope=1.0, bias=None)
    layers[2] = layers[2]._replace(shortcut=1, scale=torch.randn(8))
    layers[4] = layers[4]._replace(shortcut=4, slope=-2.0)
    assert_matches_float64(device, torch.rand(shape), layers)


def test_neighbours_and_threads_change_no_bit(device, set_threads):
    x, layers = torch.rand(3, 3, 70, 190, device=device), moved(random_layers([3, 16, 16, 3]), device)
    x[1] = torch.nan
    set_threads(3)
    whole = conv_stack(x, layers, Wiring(skip=1))
    set_threads(1)
    assert torch.equal(whole[2:], conv_stack(x[2:], layers, Wiring(skip=1)))


def test_any_strides(device):
    layers = moved(random_layers([3, 8, 3]), device)
    layers[0] = layers[0]._replace(weight=layers[0].weight.contiguous(memory_format=torch.channels_last))
    base = torch.rand(2, 40, 36, 3, device=device)
    for x in (
        base.permute(0, 3, 1, 2),
        base.permute(0, 3, 2, 1)[..., ::2],
        base[:1, :1, :, 0, None].expand(2, 3, 36, 20),
    ):
        assert_matches_float64(device, x.cpu(), moved(layers, "cpu"), Wiring(skip=1))
        assert torch.equal(conv_stack(x, layers, Wiring(skip=1)), conv_stack(x.contiguous(), layers, Wiring(skip=1)))


def test_weights_changed_behind_torchs_back(device):
    x, layers = torch.rand(1, 3, 8, 8, device=device), moved(random_layers([3, 8, 3]), device)
    before = conv_stack(x, layers, Wiring())
    layers[1].weight.data[-1, -1, -1, -1] += 1
    fresh = [layer._replace(weight=layer.weight.clone()) for layer in layers]
    assert not torch.equal(conv_stack(x, layers, Wiring()), before)
    assert torch.equal(conv_stack(x, layers, Wiring()), conv_stack(x, fresh, Wiring()))


@pytest.mark.parametrize("width", [1, 9, 48, 64, 65, 136])
def test_any_width_in_eleven_bits(cuda_device, reduced, width):
    error = relative_error(cuda_device, torch.rand(2, 3, 5, 18), random_layers([3, width, width, 19]), reduced=reduced)
    assert 1e-6 < error < 2e-3  # measured: 6e-4


@pytest.mark.parametrize("channels", [3, 20])
def test_residual_blocks_in_eleven_bits(cuda_device, reduced, channels):
    layers = random_layers([channels] * 5, slope=0.0)
    layers[1] = layers[1]._replace(shortcut=2, slope=1.0, scale=torch.randn(channels))
    layers[3] = layers[3]._replace(shortcut=4, slope=1.0, bias=None)
    x, wiring = torch.rand(2, channels, 35, 17), Wiring(skip=1, turn=6)
    assert relative_error(cuda_device, x, layers, wiring, reduced=reduced) < 2e-3


def test_drunets_widest_block(cuda_device):
    first, second = random_layers([512] * 3, slope=0.0)
    layers = [first, second._replace(shortcut=2, slope=1.0)]
    assert relative_error(cuda_device, torch.rand(1, 512, 3, 5), layers, reduced=True) < 2e-3


def test_a_deep_stack_keeps_float32_accuracy(cuda_device):
    layers = [Layer(torch.rand(24, 24, 3, 3) / 108) for _ in range(34)]  # all positive, so that a bias would add up
    x, wiring = torch.rand(1, 24, 4, 9), Wiring()
    gain = float(conv_stack(x.to(cuda_device), moved(layers, cuda_device), wiring).max())
    assert_matches_float64(cuda_device, x / gain, layers)


@pytest.mark.parametrize(("warps", "stages"), [(8, 4), (8, 2), (4, 3), (2, 4)])
def test_tuning_changes_no_bit(cuda_device, warps, stages):
    x, layers = torch.rand(3, 3, 33, 34, device=cuda_device), moved(random_layers([3, 64, 32, 3]), cuda_device)
    expected = conv_stack(x, layers, Wiring(skip=1), reduced=True)
    two_images = 2 * 33 * 34 * 64 * 4
    native.cores[cuda_device.type].tuning.update(conv_warps=warps, conv_stages=stages, buffer_bytes=two_images)
    assert torch.equal(conv_stack(x, layers, Wiring(skip=1), reduced=True), expected)


def test_an_offset_costs_the_shipped_model_no_accuracy(cuda_device, reduced):
    sigma = 1e-3
    x = 20 + sigma * torch.randn(1, 3, 16, 30)
    network = load_model(SHIPPED[3], "reduced" if reduced else "float32").network.to(cuda_device)
    with bpnp.backend("torch"):
        expected = load_model(SHIPPED[3]).network(x.double(), sigma)
    assert (network(x.to(cuda_device), sigma).cpu() - expected).abs().max() < 0.1 * sigma  # half would be 8 sigma off


@pytest.mark.parametrize("where", ["input", "inner layer", "weight"])
def test_overflow_gives_that_image_in_float32(cuda_device, where):
    x, layers = torch.rand(3, 3, 9, 20, device=cuda_device), moved(random_layers([3, 8, 8, 3], slope=0.0), cuda_device)
    wiring = Wiring(clamp=where == "weight")  # which would hide an infinity
    if where == "input":
        x[1, 0, 4, 4] = -1e6
    elif where == "inner layer":
        x[1] *= 6e4
        layers[1].weight.mul_(30)
    else:
        layers[2].weight[0, 0, 1, 1] = 1e5
    ours = conv_stack(x, layers, wiring, reduced=True)
    assert torch.equal(ours[1], conv_stack(x, layers, wiring)[1])
    assert torch.equal(ours[2:], conv_stack(x[2:], layers, wiring, reduced=True))


def test_opcheck():
    weights, biases, slopes, scales, shortcuts = map(list, zip(*random_layers([12, 8, 12]), strict=True))
    wiring = Wiring(skip=1, shuffle=2, turn=5)
    arguments = (torch.rand(2, 3, 9, 12), torch.ones(2), weights, biases, slopes, scales, shortcuts, *wiring, False)
    assert set(torch.library.opcheck(torch.ops.bpnp.conv_stack, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight": torch.ones(3, 9, 3, 3)}, "layer 1 has weights"),
        ({"weight": torch.ones(3, 8, 5, 5)}, "layer 1 has weights"),
        ({"weight": torch.ones(2, 8, 3, 3)}, "do not fit"),
        ({"bias": torch.ones(2)}, "bias"),
        ({"scale": torch.ones(3, dtype=torch.float16)}, "scale"),
        ({"shortcut": 1}, "shortcut"),
        ({"shortcut": 3}, "shortcut"),
        ({"shortcut": -1}, "shortcut"),
    ],
)
def test_layers_that_do_not_fit_are_refused(device, change, message):
    first, last = random_layers([3, 8, 3])
    with pytest.raises(ValueError, match=message):
        conv_stack(
            torch.rand(1, 3, 8, 8, device=device), moved([first, last._replace(**change)], device), Wiring(skip=1)
        )
