"""Whatever a forward does, it gives what plain torch gives; and the usual things are fused."""

import concurrent.futures
import contextlib
import copy
import types
import weakref

import pytest
import torch
import torch.nn.functional as F
import torch.utils.checkpoint
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import bpnp_cuda as bpnp
from bpnp_cuda.ops.conv_stack import conv_stack


def residual(n, x):
    x = x + n.b(F.relu(n.a(x)))
    return F.relu(n.norm(n.d(F.leaky_relu(n.c(x), 0.2))) + x)


def in_place(n, x):
    h = n.a(x).relu_()
    out = n.c(F.leaky_relu_(n.b(h)))
    out *= 0.1
    h += out
    del out
    return n.d(h)


def two_users(n, x):
    h = F.relu(n.a(x))
    return n.b(h) * n.c(h)


def overwrites_input(n, x):
    h = n.a(x)
    x[:, 0].zero_()
    return n.b(h) + x


def overwrites_weight(n, x):
    h = n.a(x)
    n.a.weight.data.mul_(2)
    return n.a(h)


def adds_into_input(n, x):
    x += n.a(x)
    return x


def aliases(n, x):
    h = before = n.a(x)
    view = h[:, :2]
    F.relu(h, inplace=True)
    return before, view, n.b(h)


def through_numpy(n, x):
    h = n.a(x)
    h.numpy()[:] += 1
    return n.b(h)


def through_an_earlier_numpy_view(n, x):
    view = x.numpy()
    h = n.a(x)
    view[:] = 1
    return x + h


def partial_convolution(n, x):
    mask = torch.ones_like(x)
    mask[..., 2:7, 3:10] = 0
    count = F.conv2d(mask, torch.ones(4, 4, 3, 3), padding=1)
    return n.a(x * mask) * count.clamp(0, 1) / (count + 1e-8), count == 0


class Tagged(torch.Tensor):
    pass


def in_threads(n, x):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda h: h.mul(2).numpy().sum(), [n.a(x)] * 2))


def weakly_held(n, x):
    h = n.a(x)
    ref = weakref.ref(h)
    h.unsqueeze_(0)
    return n.b(h[0]), ref().shape, h + 1


def leaves_inference_mode(n, x):
    with torch.inference_mode():
        h = n.a(x)
    return n.b(h).add_(1)


def enters_autocast(n, x):
    h = n.a(x)
    with torch.autocast("cpu"):
        return n.b(h).element_size(), h


CASES = {
    "stack": (lambda n, x: x - n.c(F.relu(n.norm(n.b(F.leaky_relu(n.a(x)))))), ["abc"]),
    "residual": (residual, ["abcd"]),
    "in place": (in_place, ["abcd"]),
    "dropout and shapes": (lambda n, x: n.b(F.dropout(h := n.a(x), 0.5, False)) * h.shape[1], ["ab"]),
    "scaled": (lambda n, x: x + 0.5 * n.norm(n.b(n.a(x) * -2)), ["ab"]),
    "norm after activation": (lambda n, x: n.b(n.norm(n.a(x).relu())), ["a", "b"]),
    "two activations": (lambda n, x: n.b(F.leaky_relu(F.leaky_relu(n.a(x), -0.5), 3)), ["a", "b"]),
    "activation before the sum": (lambda n, x: x + n.b(n.a(x)).relu(), ["ab"]),
    "pre-activation block": (lambda n, x: (h := n.a(x)) + n.c(n.b(h.relu())), ["a", "bc"]),
    "minus the input": (lambda n, x: n.a(x) - x, ["a"]),
    "options": (lambda n, x: torch.add(x, n.a(x), alpha=2) + torch.mul(n.b(x), 2, out=x), ["a", "b"]),
    "doubled": (lambda n, x: (h := n.a(x)) + h, ["a"]),
    "two users": (two_users, ["a", "b", "c"]),
    "data-dependent": (lambda n, x: n.b(h) if (h := n.a(x)).max() > 0 else n.c(h), ["a", "b"]),
    "unused": (lambda n, x: (n.a(x), x)[1], []),
    "overwrites the input": (overwrites_input, ["a", "b"]),
    "overwrites a weight": (overwrites_weight, ["a", "a"]),
    "adds into the input": (adds_into_input, ["a"]),
    "aliases": (aliases, ["a", "b"]),
    "numpy": (through_numpy, ["a", "b"]),
    "earlier numpy view": (through_an_earlier_numpy_view, ["a"]),
    "partial convolution": (partial_convolution, ["a"]),
    "subclass": (lambda n, x: n.a(x).as_subclass(Tagged), ["a"]),
    "threads": (in_threads, ["a"]),
    "weak reference": (weakly_held, ["a", "b"]),
    "inference mode": (leaves_inference_mode, ["a", "b"]),
    "autocast": (enters_autocast, ["a"]),
    "functional": (lambda n, x: F.conv2d(x, weight=n.a.weight, padding="same"), ["a"]),
    "torch.func": (lambda n, x: torch.func.jvp(n.b, (n.a(x),), (x,)), ["a"]),
    "vmap": (lambda n, x: torch.vmap(n.b)(n.a(x)), ["a"]),
}


@pytest.mark.parametrize(("wiring", "fused"), CASES.values(), ids=CASES)
def test_matches_torch(net, check, wiring, fused):
    assert ["".join(run) for run in check(net(wiring)).fused] == fused


OPERATIONS = [
    lambda n, h, other: n.a(h),
    lambda n, h, other: n.b(h),
    lambda n, h, other: n.norm(h),
    lambda n, h, other: h.relu(),
    lambda n, h, other: F.leaky_relu(h, 0.3, inplace=True),
    lambda n, h, other: h * 0.5,
    lambda n, h, other: h.mul_(-0.5),
    lambda n, h, other: h + other,
    lambda n, h, other: other - h,
    lambda n, h, other: h.add_(other),
    lambda n, h, other: other.add_(h),
    lambda n, h, other: h.tanh(),
]


@settings(max_examples=100)
@given(st.randoms(use_true_random=True))
def test_any_program(net, check, random):
    program = [
        (random.choice(OPERATIONS[: random.choice([2, None, None])]), random.random(), random.randrange(4))
        for _ in range(16)
    ]

    def wiring(n, h):
        kept = [h]
        for operation, chance, index in program:
            h = operation(n, h, kept[index % len(kept)])
            if chance < 0.3:
                kept = [*kept[chance < 0.15 :], h]
        return h, kept[: program[0][2]]

    check(net(wiring), atol=2e-4)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"padding": 0}, "padding"),
        ({"padding": (1, 2)}, "padding"),
        ({"padding_mode": "reflect"}, "padding"),
        ({"padding_mode": "circular"}, "padding"),
        ({"stride": (1, 2)}, "stride"),
        ({"dilation": 2, "padding": "same"}, "dilation"),
        ({"groups": 2}, "groups"),
        ({"kernel_size": (3, 1)}, "shape"),
    ],
)
def test_other_convolutions_are_left_with_a_reason(check, options, reason):
    odd = nn.Conv2d(4, 4, **{"kernel_size": 3, "padding": 1} | options)
    report = check(nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), odd, nn.ReLU(), nn.Conv2d(4, 2, 3, padding=1)))
    assert report.fused == [["0"], ["3"]]
    assert reason in report.left["1"]
    assert f"left 1: {report.left['1']}" in str(report)
    assert reason in check(nn.Sequential(odd)).left["0"]


@pytest.mark.parametrize("shape", [(4, 5, 6), (1, 4, 1, 1), (3, 4, 2, 37), (0, 4, 5, 5)])
def test_any_shape(net, check, shape):
    report = check(net(lambda n, x: x + n.b(n.a(x).relu())), torch.randn(shape))
    assert bool(report.left.keys() & {"a", "b"}) == (0 in shape)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
def test_bad_pixels_spread_no_further_than_in_torch(net, check, bad):
    x = torch.randn(1, 4, 24, 24)
    x[0, 0, 9, 10] = bad
    assert "NaN" in check(net(residual), x).left["a"]


@pytest.mark.parametrize("weights_too", [False, True])
def test_channels_last_stays_so(net, check, weights_too):
    module = net(lambda n, x: n.b(n.a(x)).permute(0, 2, 3, 1).view(-1, 4))
    x = torch.randn(2, 4, 9, 13)
    if weights_too:
        module.to(memory_format=torch.channels_last)
    assert check(module, x if weights_too else x.to(memory_format=torch.channels_last)).fused == [["a", "b"]]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("arrange", [torch.clone, torch.Tensor.mT.__get__, lambda x: x.transpose(1, 3)])
@torch.no_grad()
def test_sums_keep_torchs_strides(net, layout, arrange):
    module = net(lambda n, x: x - n.b(n.a(x))).to(memory_format=layout)
    x = arrange(torch.randn(2, 4, 5, 4))
    assert bpnp.accelerate(module)(x).stride() == module(x).stride()


def test_each_stream_gets_its_own_work(net, check, monkeypatch):
    main, side, events = torch.cpu.current_stream(), torch.cpu.Stream(), []

    def wiring(n, x):
        h = n.a(x)
        with torch.cpu.stream(side):
            return n.b(h)

    def launch(*args, **kwargs):
        events.append(torch.cpu.current_stream())
        return conv_stack(*args, **kwargs)

    monkeypatch.setattr("bpnp_cuda.acceleration.chain.conv_stack", launch)
    monkeypatch.setattr(torch.cpu.Stream, "wait_stream", lambda *streams: events.append(streams))
    check(net(wiring))
    assert events[:4] == [main, (side, main), side, (main, side)]


@pytest.mark.parametrize("fails", [False, True])
def test_results_that_escape_are_plain_tensors(net, fails):
    def wiring(n, x, box):
        box.first = n.a(x)
        box.first.tag = "mine"
        box.second = n.b(box.first.relu())
        if fails:
            raise KeyError

    module, x, box = net(wiring).requires_grad_(False), torch.randn(1, 4, 5, 5), types.SimpleNamespace()
    with pytest.raises(KeyError) if fails else contextlib.nullcontext():
        bpnp.accelerate(module)(x, box)
    assert type(box.first) is type(box.second) is torch.Tensor
    assert vars(box.first) == {"tag": "mine"}
    torch.testing.assert_close(box.second, module.b(module.a(x).relu()))
    assert not torch.overrides.has_torch_function((x,))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_inside(net, check):
    unit = torch.jit.CompilationUnit("def f(h: Tensor):\n    return h.relu_()[:, :, 1:]\n")
    assert check(net(lambda n, x: (n.b(unit.f(h := n.a(x))), h + 0))).fused == [["a"], ["b"]]
    with pytest.raises(RuntimeError, match="overwrote a convolution's input"):
        check(net(lambda n, x: (n.a(x), unit.f(x))))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_scripted_part_that_overwrites_an_input(net, check, mode):
    module = net(lambda n, x: (n.a(x), n.scripted(x)))
    module.scripted = torch.jit.script(nn.ReLU(inplace=True))
    with mode():
        assert check(module).fused == [["a"]]


def test_compiled_function_inside(net, check):
    compiled = torch.compile(lambda h: h.relu().sin(), backend="eager")
    assert check(net(lambda n, x: n.b(compiled(n.a(x))))).fused == [["a"], ["b"]]


def test_runs_too_small_to_gain_are_left(net, check, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("bpnp_cuda.acceleration.eligibility.LEAST_WORK", 0)
    assert "narrow" in check(net(residual), atol=1e-6).left["a"]
    assert check(net(residual, width=16), torch.randn(1, 16, 5, 5)).fused == [["a", "b", "c", "d"]]


class ReadsMemory(torch.autograd.Function):
    """As a C++ extension does: `to_dlpack` takes the pointer without asking the tensor."""

    @staticmethod
    def forward(ctx, h):
        return h.new_empty(h.shape).copy_(torch.from_dlpack(torch.utils.dlpack.to_dlpack(h)))


def test_extensions_get_values_or_an_error(net, check):
    assert check(net(lambda n, x: n.b(ReadsMemory.apply(n.a(x))))).fused == [["a"], ["b"]]
    with pytest.raises(RuntimeError, match="data pointer"):
        check(net(lambda n, x: torch.from_dlpack(torch.utils.dlpack.to_dlpack(n.a(x)))))


def test_torchs_errors_are_kept(net):
    twin = bpnp.accelerate(net(residual)).requires_grad_(False)
    with pytest.raises(RuntimeError, match="to have 4 channels"):
        twin(torch.randn(1, 3, 8, 8))
    with pytest.raises(RuntimeError, match="should be the same"):
        twin(torch.ones(1, 4, 8, 8, dtype=torch.float16))


class ScaleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, h, factor):
        ctx.mark_dirty(h)
        ctx.before = h.clone()
        h.mul_(factor)
        return h

    @staticmethod
    def backward(ctx, gradient):
        return None, (gradient * ctx.before).sum()


@pytest.mark.filterwarnings("ignore:.*gradients are being recorded")
@pytest.mark.parametrize(
    "wiring",
    [
        lambda n, x, t: n.b(n.a(x) * t),
        lambda n, x, t: n.b(n.a(x).add_(t)),
        lambda n, x, t: n.b(ScaleInPlace.apply(n.a(x), t)),
        lambda n, x, t: n.c(torch.utils.checkpoint.checkpoint(n.b, n.a(x) + t, use_reentrant=True)),
        lambda n, x, t: n.c(torch.utils.checkpoint.checkpoint(lambda h: n.b(h + t), n.a(x), use_reentrant=False)),
    ],
)
def test_gradients_after_frozen_layers(net, wiring):
    module, x = net(wiring).requires_grad_(False), torch.randn(1, 4, 6, 6)
    ours, theirs = (torch.tensor(0.7, requires_grad=True) for _ in range(2))
    bpnp.accelerate(copy.deepcopy(module))(x, ours).square().sum().backward()
    module(x, theirs).square().sum().backward()
    torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)
