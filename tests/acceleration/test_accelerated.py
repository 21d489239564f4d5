"""The accelerated module behaves as the original, whatever is done to either."""

import copy
import inspect
import io
import pickle

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
from torch import nn

import bpnp_cuda as bpnp
from bpnp_cuda.acceleration import explain
from bpnp_cuda.bench.drunet import DRUNet


def conv(inputs=4, outputs=4, **options):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **options)


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(conv(), nn.BatchNorm2d(4), nn.LeakyReLU(0.1), conv(), nn.ReLU(), conv())
        self.residual = True

    def forward(self, x, sigma=None, *, gain=1):
        noise = self.body(x if sigma is None else x / sigma) * gain
        return x - noise if self.residual else noise

    def twice(self, x):
        return self(self(x))


class DoubledConv(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x) + 1


@pytest.fixture
def module():
    return Denoiser().eval()


@pytest.fixture
def x():
    return torch.randn(2, 4, 10, 7)


@torch.no_grad()
def assert_same(twin, module, x, *args, **kwargs):
    torch.testing.assert_close(twin(x, *args, **kwargs), module(x, *args, **kwargs), atol=2e-5, rtol=2e-5)


def test_it_stands_in_for_the_original(module, x):
    before = repr(module), dict(vars(module))
    twin = bpnp.accelerate(module)
    assert twin is not module
    assert isinstance(twin, Denoiser)
    assert (type(module), repr(module), vars(module)) == (Denoiser, *before)
    assert list(twin.state_dict()) == list(module.state_dict())
    assert all(a is b for a, b in zip(twin.parameters(), module.parameters(), strict=True))
    assert inspect.signature(twin.forward) == inspect.signature(module.forward)
    assert_same(twin, module, x)
    assert_same(twin, module, x, 0.5, gain=3)
    assert_same(twin.twice, module.twice, x)
    assert explain(twin, x).fused == [["body.0", "body.3", "body.5"]]
    assert explain(module, x).fused == []


CHANGES = {
    "flag": lambda m: setattr(m, "residual", False),
    "slope": lambda m: setattr(m.body[2], "negative_slope", 0.7),
    "epsilon": lambda m: setattr(m.body[1], "eps", 0.5),
    "padding": lambda m: setattr(m.body[3], "padding_mode", "circular"),
    "weight through .data": lambda m: m.body[3].weight.data.mul_(-2),
    "statistics": lambda m: m.body[1].running_mean.data.add_(1),
    "new parameter": lambda m: setattr(m.body[0], "weight", nn.Parameter(torch.randn(4, 4, 3, 3))),
    "no bias": lambda m: setattr(m.body[5], "bias", None),
    "new submodule": lambda m: setattr(m, "body", conv()),
    "subclass": lambda m: m.body.insert(1, DoubledConv(4, 4, 3, padding=1)),
    "state_dict": lambda m: m.load_state_dict(Denoiser().state_dict()),
    "assigned state_dict": lambda m: m.load_state_dict(Denoiser().state_dict(), assign=True),
    "hook": lambda m: m.body[0].register_forward_hook(lambda _, args, out: out.clamp(max=0)),
    "in-place pre-hook": lambda m: m.body[3].register_forward_pre_hook(lambda _, args: args[0].neg_()),
    "hook on the root": lambda m: m.register_forward_hook(lambda _, args, out: out + 1),
    "parametrization": lambda m: nn.utils.parametrizations.spectral_norm(m.body[3].eval()),
    "training": lambda m: m.train(),
}


@pytest.mark.parametrize("through_twin", [False, True])
@pytest.mark.parametrize("name", CHANGES)
@torch.no_grad()
def test_later_changes(module, x, name, through_twin):
    twin = bpnp.accelerate(module)
    before = twin(x)
    CHANGES[name](twin if through_twin else module)
    assert not torch.allclose(twin(x), before, atol=1e-3)
    stays_with_twin = through_twin and name in ("new submodule", "hook on the root")
    assert_same((lambda x: before) if stays_with_twin else twin, module, x)
    assert explain(twin, x).fused


def wrap_forward(module):
    inner = module.forward
    module.forward = lambda x: 2 * inner(x)


def remove_the_first_of_two_hooks(module):
    first, _ = (module.register_forward_hook(lambda _, args, out: out + 1) for _ in range(2))
    first.remove()


RESTRUCTURINGS = {
    "append": lambda m: m.append(nn.Tanh()),
    "insert": lambda m: m.insert(1, nn.Tanh()),
    "replace": lambda m: m.__setitem__(1, nn.Tanh()),
    "pop": lambda m: m.pop(1),
    "parameter": lambda m: setattr(m, "gain", nn.Parameter(torch.ones(1))),
    "buffer": lambda m: m.register_buffer("mean", torch.ones(1)),
    "hook": lambda m: m.register_forward_pre_hook(lambda _, args: -args[0]),
    "removed hook": remove_the_first_of_two_hooks,
    "forward": wrap_forward,
    "compile": lambda m: m.compile(backend="eager"),
}


@pytest.mark.parametrize("change", RESTRUCTURINGS.values(), ids=RESTRUCTURINGS)
def test_restructuring_the_twin_leaves_the_original(x, change):
    module = nn.Sequential(conv(), nn.ReLU(), conv())
    untouched, changed, twin = copy.deepcopy(module), copy.deepcopy(module), bpnp.accelerate(module)
    change(twin), change(changed)
    assert twin[0] is module[0]
    for actual, expected in (twin, changed), (module, untouched):
        assert (repr(actual), list(actual.state_dict())) == (repr(expected), list(expected.state_dict()))
        assert vars(actual).keys() == vars(expected).keys()
        assert_same(actual, expected, x)


def test_a_parametrized_twin(x):
    module = conv().eval()
    changed, twin = copy.deepcopy(module), bpnp.accelerate(module)
    for each in changed, twin:
        nn.utils.parametrize.register_parametrization(each, "weight", nn.Tanh())
    assert_same(twin, changed, x)
    assert list(module.state_dict()) == ["weight", "bias"]


def test_registries_of_subclasses_do_not_hear_of_it(x):
    registry = {}

    class Registered(Denoiser):
        def __init_subclass__(cls, *, key):
            registry[key] = cls

    class Mine(Registered, key="mine"):
        pass

    module = Mine().eval()
    assert_same(bpnp.accelerate(module), module, x)
    assert registry == {"mine": Mine}


@torch.no_grad()
def test_hooks_see_every_layer(module, x):
    seen = []
    for layer in module.body:
        layer.register_forward_hook(lambda _, args, out: seen.append(out))
    module(x), bpnp.accelerate(module)(x)
    torch.testing.assert_close(seen[6:], seen[:6])


def test_training_is_torchs_own(module, x):
    reference, twin = copy.deepcopy(module).train(), bpnp.accelerate(module).train()
    with pytest.warns(RuntimeWarning, match="gradients are being recorded"):
        for net in reference, twin:
            net(x).square().sum().backward()
            torch.optim.SGD(net.parameters(), 0.01).step()
    torch.testing.assert_close(module.state_dict(), reference.state_dict(), atol=0, rtol=0)
    assert_same(twin.eval(), reference.eval(), x)


@pytest.mark.filterwarnings("ignore:.*twins")
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@torch.no_grad()
def test_other_types_are_torchs_own(module, x, dtype):
    twin = bpnp.accelerate(module).to(dtype)
    assert torch.equal(twin(x.to(dtype)), module(x.to(dtype)))
    assert explain(twin.float(), x).fused


@pytest.mark.parametrize("context", [lambda: torch.autocast("cpu"), lambda: bpnp.backend("torch")])
@torch.no_grad()
def test_contexts_that_ask_for_torch(module, x, context):
    with context():
        assert torch.equal(bpnp.accelerate(module)(x), module(x))


def test_inference_mode_and_frozen_weights_are_fused(module, x):
    twin = bpnp.accelerate(module)
    with torch.inference_mode():
        fused = twin(x)
    assert fused.is_inference()
    assert not torch.equal(fused, module(x))
    assert torch.equal(fused, twin.requires_grad_(False)(x))


def saved(module):
    torch.save(module, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m)), saved])
def test_copies_are_accelerated_and_their_own(x, duplicate):
    module = nn.Sequential(conv(), nn.ReLU(), conv())
    original, twin = duplicate((module, bpnp.accelerate(module)))
    assert twin[0].weight is original[0].weight is not module[0].weight
    assert explain(twin, x).fused == [["0", "2"]]
    assert_same(twin, module, x)


def test_shallow_copies_slices_and_replicas(module, x):
    twin = bpnp.accelerate(module)
    copy.copy(twin).residual = False
    assert module.residual
    assert explain(bpnp.accelerate(module.body)[3:], x).fused == [["3", "5"]]
    assert_same(twin._replicate_for_data_parallel(), module, x)


def test_nesting(module, x):
    reference = copy.deepcopy(module)
    module.body = bpnp.accelerate(module.body)
    assert_same(bpnp.accelerate(bpnp.accelerate(module)), reference, x)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize(
    "convert",
    [
        lambda net, x: torch.jit.trace(net, x),
        lambda net, x: torch.jit.script(net),
        lambda net, x: torch.compile(net, backend="eager"),
        lambda net, x: torch.fx.symbolic_trace(net),
    ],
    ids=["trace", "script", "compile", "fx"],
)
@torch.no_grad()
def test_torchs_compilers_before_and_after(x, convert):
    module = nn.Sequential(conv(), nn.ReLU(), conv())
    assert_same(convert(bpnp.accelerate(module), x), module, x + 1)
    assert_same(bpnp.accelerate(convert(module, x)), module, x + 1)


@torch.no_grad()
def test_nothing_to_fuse_is_not_watched(net, x):
    module = net(lambda n, x: torch.overrides.has_torch_function((x,)))
    assert bpnp.accelerate(module)(x)
    module.a = module.b = module.c = module.d = conv(groups=2)
    assert not bpnp.accelerate(module)(x)


def test_small_inputs_are_not_watched(net, monkeypatch):
    monkeypatch.undo()
    twin = bpnp.accelerate(net(lambda n, x: torch.overrides.has_torch_function((x,)), width=16))
    with torch.no_grad():
        assert not twin(torch.ones(1, 16, 20, 20))
        assert twin(torch.ones(1, 16, 40, 40))
        assert twin(torch.ones(1, 40, 40, 3))
    assert "too small" in explain(twin, torch.ones(1, 16, 20, 20)).left["a"]


def test_lazy_layers(x):
    for module in nn.LazyConv2d(4, 3, padding=1), nn.Sequential(nn.LazyConv2d(4, 3, padding=1), nn.LazyBatchNorm2d()):
        assert_same(bpnp.accelerate(module), module, x)


def test_bad_arguments(module):
    with pytest.raises(ValueError, match="module is a function"):
        bpnp.accelerate(lambda x: x)
    with pytest.raises(ValueError, match="precision 'half'"):
        bpnp.accelerate(module, "half")


def test_drunet(check, monkeypatch):
    monkeypatch.setattr("bpnp_cuda.bench.drunet.WIDTHS", (8, 16, 32, 64))
    report = check(DRUNet(), torch.rand(1, 4, 32, 40))
    assert [len(run) for run in report.fused] == [1, 8, 8, 8, 8, 8, 8, 8, 1]
    assert len(report.left) == 6


class Pesquet(nn.Module):
    def __init__(self):
        super().__init__()
        self.in_conv, self.out_conv = conv(3, 64), conv(64, 3)
        self.conv_list = nn.ModuleList(conv(64, 64) for _ in range(18))

    def forward(self, x):
        h = x = x.clamp(0, 1)
        for layer in self.in_conv, *self.conv_list:
            h = F.leaky_relu(layer(h))
        return (x + self.out_conv(h)).clamp(0, 1)


def grey_dncnn(batch_norm):
    layers = [conv(1, 64, bias=not batch_norm), nn.ReLU(True)]
    for _ in range(15):
        layers += [conv(64, 64, bias=not batch_norm), *[nn.BatchNorm2d(64)] * batch_norm, nn.ReLU(True)]
    return nn.Sequential(*layers, conv(64, 1, bias=not batch_norm))


@pytest.mark.parametrize(
    ("name", "build", "prefix", "channels", "depth"),
    [
        ("kair_dncnn_15.pth", lambda: grey_dncnn(False), "model.", 1, 17),
        ("ryu_dncnn_15.pth", lambda: grey_dncnn(True), "module.dncnn.", 1, 17),
        ("pesquet_fne_colour.safetensors", Pesquet, "", 3, 20),
    ],
)
def test_published_networks(data, check, name, build, prefix, channels, depth):
    path, module = data / "checkpoints" / name, build().eval()
    state = torch.load(path, "cpu", weights_only=True) if path.suffix == ".pth" else safetensors.torch.load_file(path)
    module.load_state_dict({key.removeprefix(prefix): value for key, value in state.items()})
    report = check(module, torch.rand(1, channels, 30, 41), atol=2e-5)
    assert sum(map(len, report.fused)) == depth
    assert not report.left
