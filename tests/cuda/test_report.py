"""The parts of `make gpu` that need no GPU."""

import sys

import pytest

from benchmarks import gpu, gpu_tuning
from bpnp_cuda.ops.cores import CudaCore


def python(name, code, seconds=20):
    return gpu.Step(name, [sys.executable, "-S", "-c", code], seconds)


def test_one_bad_step_does_not_cost_the_rest_of_the_report(tmp_path):
    stages = [
        [python("wrong", "raise SystemExit('a mismatch')"), python("slow", "while True: pass", 0.1)],
        [gpu.Step("absent", [str(tmp_path / "no-such-tool")], 20), python("fine", "print('12 ms')")],
    ]
    assert not gpu.main(tmp_path, stages)
    report = (tmp_path / "report.md").read_text()
    for text in [
        "wrong | FAILED",
        "slow | out of time",
        "absent | not installed",
        "fine | passed",
        "a mismatch",
        "12 ms",
    ]:
        assert text in report
    assert gpu.main(tmp_path, [stages[1][1:]])


def test_nothing_runs_after_a_step_that_it_needs_has_failed(tmp_path):
    assert not gpu.main(tmp_path, [[python("build", "1 / 0")._replace(required=True)], [python("fine", "")]])
    assert "fine | not run" in (tmp_path / "report.md").read_text()


@pytest.mark.parametrize("candidates", [gpu_tuning.CONV, gpu_tuning.FFT])
def test_each_candidate_runs_with_its_tuning_and_the_fastest_comes_first(candidates):
    core, seen = CudaCore("cuda", None), []

    def timer(runs):
        return {name: [run() or 1 / len(seen)] for name, run in runs.items()}

    table = gpu_tuning.ranked(core, lambda: seen.append(core.tuning), candidates, timer)
    assert seen == [{}, *candidates]
    assert table.splitlines()[0].endswith(str(candidates[-1]))
    assert core.tuning == {}
