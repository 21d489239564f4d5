import pytest

from bpnp_cuda.cli import main
from bpnp_cuda.ops import native, self_check


def run(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["check"])
    return stop.value.code, capsys.readouterr().out.splitlines()


def test_every_kernel_of_every_back_end_gets_a_line(capsys):
    before = dict(native.cores)
    status, lines = run(capsys)
    assert status == 0
    assert any(line.startswith("CUDA kernels:") for line in lines)
    passed = {tuple(line.split()[:2]) for line in lines if " ok " in line}
    assert passed >= {(core, kernel) for core in native.CPU_CORES for kernel in self_check.CHECKS}
    assert native.cores == before


@pytest.mark.skipif(not native.CPU_CORES, reason="built without native kernels")
def test_a_mismatch_is_shown_and_fails(capsys, monkeypatch):
    monkeypatch.setattr(self_check, "CHECKS", {"nlm": lambda bench: [self_check.Outcome("fast", float("nan"), 1e-4)]})
    status, lines = run(capsys)
    assert status == 1
    assert any("FAILED" in line and "error nan" in line for line in lines)
