import copy
import pickle

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from pictures import scene
from torch import nn

import bpnp_cuda as bpnp


def sequential(channels, eps=None, bias=True, depth=4):
    """As KAIR and Ryu et al. write it."""
    modules = [nn.Conv2d(channels, 64, 3, padding=1, bias=bias), nn.ReLU()]
    for _ in range(depth - 2):
        modules += [nn.Conv2d(64, 64, 3, padding=1, bias=bias), *([nn.BatchNorm2d(64, eps)] if eps else []), nn.ReLU()]
    return nn.Sequential(*modules, nn.Conv2d(64, channels, 3, padding=1, bias=bias)).eval().requires_grad_(False)


def named_forward(state, x, slope):
    """As deepinv and Pesquet et al. write it."""
    for name in ["in_conv", *(f"conv_list.{i}" for i in range(len(state) // 2 - 2))]:
        x = F.leaky_relu(F.conv2d(x, state[f"{name}.weight"], state[f"{name}.bias"], padding=1), slope)
    return F.conv2d(x, state["out_conv.weight"], state["out_conv.bias"], padding=1)


def prefixed(module, prefix):
    return {f"{prefix}.{key}": value for key, value in module.state_dict().items()}


@pytest.mark.parametrize(("layout", "prefix", "eps"), [("kair-dncnn", "model", 1e-4), ("ryu", "module.dncnn", 1e-5)])
def test_batch_norm_is_folded_with_the_layouts_epsilon(tmp_path, layout, prefix, eps):
    module, x = sequential(1, eps, bias=layout != "ryu"), torch.rand(2, 1, 15, 22)
    for norm in module[3], module[6]:
        (
            norm.running_var.uniform_(1e-4, 1e-3),
            norm.running_mean.normal_(0, 0.1),
            norm.weight.normal_(0, 0.03),
            norm.bias.normal_(),
        )
    torch.save(prefixed(module, prefix), tmp_path / "net.pth")
    assert (bpnp.DnCNN.from_checkpoint(tmp_path / "net.pth", layout)(x) - (x - module(x))).abs().max() < 1e-4


def test_the_same_keys_make_two_networks(tmp_path):
    names = ["in_conv", *(f"conv_list.{i}" for i in range(11)), "out_conv"]  # 10 sorts before 2 as text
    widths = [3, *[8] * 12, 3]
    state = {f"{name}.weight": 0.15 * torch.randn(widths[i + 1], widths[i], 3, 3) for i, name in enumerate(names)}
    state |= {f"{name}.bias": 0.1 * torch.randn(widths[i + 1]) for i, name in enumerate(names)}
    path, x = tmp_path / "net.safetensors", 2 * torch.rand(1, 3, 12, 17) - 0.5
    safetensors.torch.save_file(state, path)
    assert (bpnp.DnCNN.from_checkpoint(path, "deepinv")(x) - x - named_forward(state, x, 0)).abs().max() < 1e-4
    expected = (x.clamp(0, 1) + named_forward(state, x.clamp(0, 1), 0.01)).clamp(0, 1)
    assert (bpnp.DnCNN.from_checkpoint(path, "pesquet")(x, 0.1) - expected).abs().max() < 1e-4


@pytest.mark.parametrize("layout", ["kair-dncnn", "ryu", "pesquet"])
def test_public_checkpoints_denoise_as_their_authors_say(data, layout):
    sharp = torch.from_numpy(scene()).float().permute(2, 0, 1)[None]
    if layout == "pesquet":
        path, noisy = data / "checkpoints/pesquet_fne_colour.safetensors", sharp + 0.01 * torch.randn_like(sharp)
        state = {key.removeprefix("module."): value.float() for key, value in safetensors.torch.load_file(path).items()}
        expected = (noisy.clamp(0, 1) + named_forward(state, noisy.clamp(0, 1), 0.01)).clamp(0, 1)
    else:
        sharp = sharp.mean(1, keepdim=True)
        path, noisy = (
            data / f"checkpoints/{layout.split('-')[0]}_dncnn_15.pth",
            sharp + 15 / 255 * torch.randn_like(sharp),
        )
        module = sequential(1, 1e-5, bias=False, depth=17) if layout == "ryu" else sequential(1, depth=17)
        state = torch.load(path, "cpu", weights_only=True)
        module.load_state_dict({".".join(key.split(".")[-2:]): value for key, value in state.items()})
        expected = noisy - module(noisy)
    ours = bpnp.DnCNN.from_checkpoint(path, layout)(noisy)
    assert (ours - expected).abs().max() < 1e-4
    assert (ours - sharp).norm() < 0.85 * (noisy - sharp).norm()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_bad_checkpoints_are_named(tmp_path):
    path, good = tmp_path / "net.pth", prefixed(sequential(1), "model")
    for content, layout, message in [
        (sequential(1), "kair-dncnn", "pickled module.*state_dict"),
        (Trap(tmp_path / "ran"), "kair-dncnn", "pickled module"),
        (good, "deepinv", "try layout='kair-dncnn'"),
        (good, "keras", "layout 'keras' is unknown"),
        ({"0": good}, "kair-dncnn", "not one network's weights"),
        (good | {"model.0.weight": torch.ones(64, 2, 3, 3)}, "kair-dncnn", "different numbers of channels"),
        (good | {"model.2.weight": torch.ones(64, 64, 5, 5)}, "kair-dncnn", "model.2 is not a 3×3"),
        (good | {"model.2.bias": torch.full((64,), torch.nan)}, "kair-dncnn", "NaN"),
    ]:
        torch.save(content, path)
        with pytest.raises(ValueError, match=message):
            bpnp.DnCNN.from_checkpoint(path, layout)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["net.pth", "net.safetensors"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.999])
def test_a_checkpoint_cut_short_is_named(tmp_path, name, share):
    path = tmp_path / name
    (torch.save if name.endswith("pth") else safetensors.torch.save_file)(prefixed(sequential(1), "model"), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match="cut short"):
        bpnp.DnCNN.from_checkpoint(path)


@pytest.mark.parametrize("sigma", [None, 0, torch.tensor([0.1, -1])])
def test_a_network_that_is_not_blind_needs_a_level(sigma):
    with pytest.raises(ValueError, match="sigma is"):
        bpnp.DnCNN(depth=2, blind=False)(torch.rand(2, 3, 4, 4), sigma)


def test_it_is_an_ordinary_module():
    net, x = bpnp.DnCNN(2, depth=3, width=5), torch.rand(1, 2, 9, 9)
    with pytest.warns(RuntimeWarning, match="gradients"):
        expected = net(x)
    expected.sum().backward()
    assert all(parameter.grad.any() for parameter in net.parameters())
    with torch.no_grad():
        for twin in (net, copy.deepcopy(net), pickle.loads(pickle.dumps(net))):
            torch.testing.assert_close(twin(x), expected, atol=1e-5, rtol=0)
        with pytest.raises(ValueError, match="channels that the network was made for"):
            net(x[:, :1])
