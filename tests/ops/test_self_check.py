import copy

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import bpnp_cuda as bpnp
from bpnp_cuda.ops import cores, native, self_check
from bpnp_cuda.ops.backproject import Spectrum


@pytest.fixture
def untried(cuda_device, monkeypatch):
    """The core as it is before its first use."""
    core = copy.copy(native.cores[cuda_device.type])
    core._verdicts = {}
    monkeypatch.setitem(native.cores, cuda_device.type, core)
    return core


def step(device):
    x = torch.linspace(0, 1, 240, device=device).view(1, 1, 12, 20)
    return bpnp.BackProjection(torch.ones(3, 3) / 9, x.flip(2)).step(x)[0]


def assert_falls_back(device, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        ours = step(device)
    with bpnp.backend("torch"):
        assert torch.equal(ours, step(device))


@pytest.mark.parametrize("kernel", self_check.CHECKS)
def test_every_kernel_passes_with_room_to_spare(device, kernel):
    state = torch.get_rng_state()
    outcomes = self_check.check(kernel, device)
    assert [str(outcome) for outcome in outcomes if not outcome.error < outcome.tolerance / 3] == []
    assert torch.equal(torch.get_rng_state(), state)


def test_a_kernel_is_checked_once_and_only_when_it_is_used(cuda_device, untried, monkeypatch):
    checked = []
    monkeypatch.setattr(self_check, "check", lambda kernel, device: checked.append(kernel) or [])
    step(cuda_device)
    step(cuda_device)
    assert checked == ["backproject"]


def test_a_wrong_kernel_gives_way_to_its_twin(cuda_device, untried, monkeypatch):
    monkeypatch.setattr(untried, "run", lambda *_: None)
    assert_falls_back(cuda_device, "backproject failed its check")


def test_a_launch_error_names_the_kernel_and_gives_way_to_the_twin(cuda_device, untried):
    untried.tuning = {"conv_warps": 33}  # too many threads for a block
    net, x = bpnp.DnCNN(1, 2, 8).to(cuda_device).requires_grad_(False), torch.rand(1, 1, 8, 8, device=cuda_device)
    with pytest.warns(RuntimeWarning, match="CUDA could not run conv_layer"):
        ours = net(x)
    with bpnp.backend("torch"):
        assert torch.equal(ours, net(x))


def test_an_old_card_gets_the_twins_and_is_told(cuda_device, untried, monkeypatch):
    monkeypatch.setattr(type(untried), "unsupported", cores.CudaCore.unsupported)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (7, 5))
    assert_falls_back(cuda_device, "compute capability 7.5")


def test_the_check_waits_for_the_end_of_a_graph_capture(cuda_device, untried, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(untried, "is_capturing", lambda device: True)
        assert_falls_back(cuda_device, "graph capture")
    assert untried.objection("backproject", cuda_device) == ""


def test_the_first_use_may_be_inside_torch_compile(cuda_device, untried):
    net, x = bpnp.DnCNN(1, 2, 8).to(cuda_device).requires_grad_(False), torch.rand(1, 1, 8, 8, device=cuda_device)
    torch.compiler.reset()
    ours = torch.compile(net, backend="aot_eager", fullgraph=True)(x)
    assert untried._verdicts == {("conv_stack", cuda_device): ""}
    assert torch.equal(ours, net(x))


def test_running_out_of_memory_is_torchs_error_and_no_verdict(cuda_device, untried, monkeypatch):
    def refuse(size):
        raise torch.OutOfMemoryError("no room")

    where = untried._device_and_stream(cuda_device)
    monkeypatch.setattr(untried, "context", lambda like: untried.module.Context(*where, refuse))
    with pytest.raises(torch.OutOfMemoryError):
        step(cuda_device)
    assert not untried._verdicts


@pytest.mark.parametrize("tracing_mode", ["real", "fake"])
def test_the_first_use_may_be_traced(cuda_device, untried, tracing_mode):
    trace = make_fx(lambda x: bpnp.NLM(3, 1)(x, 0.3), tracing_mode=tracing_mode)(torch.rand(1, 1, 6, 6).to(cuda_device))
    assert untried._verdicts == {("nlm", cuda_device): ""}
    assert trace.code.count("ops.bpnp.nlm") == 1


def test_a_spectrum_that_was_only_captured_is_not_kept(cuda_device, untried, monkeypatch):
    x = torch.rand(1, 1, 12, 20, device=cuda_device)
    spectrum = Spectrum(x)
    with monkeypatch.context() as patch:
        patch.setattr(untried, "is_capturing", lambda device: True)
        captured = spectrum.form(x, native=True)
    assert spectrum.form(x, native=True) is spectrum.form(x, native=True) is not captured
