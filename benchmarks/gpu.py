"""`make gpu`: builds, tests, sanitizes, tunes and times the CUDA back end in under ten minutes, and writes one report.

It needs torch, pybind11, pytest, hypothesis and the package's dependencies, CMake, ninja and the CUDA toolkit.
"""

import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pybind11

ROOT = Path(__file__).parents[1]
SECONDS = 560
LINES_SHOWN = 120
READY = """
import sys, torch
from bpnp_cuda.ops.native import cores
if not torch.cuda.is_available(): sys.exit("torch sees no GPU")
sys.exit(cores["cuda"].unsupported(torch.device("cuda")) or None if "cuda" in cores else "the build found no nvcc")
"""


class Step(NamedTuple):
    name: str
    command: list[str]
    seconds: float
    environment: dict[str, str] | None = None
    required: bool = False  # by all later stages


class Outcome(NamedTuple):
    step: Step
    verdict: str
    seconds: float = 0.0
    output: str = ""


def stages() -> list[list[Step]]:
    """The steps of a stage run side by side. Timings have the GPU to themselves."""
    build, python = str(ROOT / "build/gpu-native"), [sys.executable, "-u", "-m"]
    options = {
        "CMAKE_BUILD_TYPE": "Release",
        "CMAKE_LIBRARY_OUTPUT_DIRECTORY": ROOT / "bpnp_cuda",
        "Python_EXECUTABLE": sys.executable,
        "pybind11_DIR": pybind11.get_cmake_dir(),
    }
    configure = ["cmake", "-GNinja", "-S", str(ROOT), "-B", build, *(f"-D{k}={v}" for k, v in options.items())]
    pytest = [*python, "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
    suite = [*pytest, "tests/ops", "-k", "gpu"]
    sanitize = [
        "compute-sanitizer",
        "--error-exitcode=1",
        "--report-api-errors=no",
        "--kernel-name",
        "kns=bpnp",
        "--tool",
    ]
    # Without torch's cache each tensor is an allocation of its own, whose ends memcheck guards.
    uncached = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    memcheck = [*sanitize, "memcheck", *suite[:-1], "gpu and not compile and not far_apart"]
    return [
        [Step("configure", configure, 60, required=True)],
        [Step("build", ["cmake", "--build", build], 240, required=True)],
        # Otherwise the tests would all be skipped, and so pass.
        [Step("a GPU, and kernels for it", [sys.executable, "-c", READY], 60, required=True)],
        [
            Step("check", [*python, "bpnp_cuda", "check"], 90),
            Step("op suite", suite, 150),
            Step("streams, graphs, CuPy and machine code", [*pytest, "tests/cuda"], 150),
            Step("memcheck", memcheck, 150, uncached),
            Step("racecheck", [*sanitize, "racecheck", *python, "bpnp_cuda", "check"], 150),
        ],
        [Step("tile shapes", [*python, "benchmarks.gpu_tuning"], 70)],
        *(
            [Step(f"bench {name}", [*python, "bpnp_cuda", "bench", "--device=cuda", "--seconds=0.3", name], seconds)]
            for name, seconds in [("step", 50), ("dncnn", 110), ("nlm", 40), ("deblur", 110)]
        ),
    ]


def run(step: Step, deadline: float) -> Outcome:
    start = time.monotonic()
    if start >= deadline:
        return Outcome(step, "no time left")
    # `timeout` stops the step's children too.
    command = ["timeout", "--kill-after=5", f"{min(step.seconds, deadline - start):.1f}", *step.command]
    environment = os.environ | {"COLUMNS": "140"} | (step.environment or {})
    done = subprocess.run(
        command,
        cwd=ROOT,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    verdict = {0: "passed", 124: "out of time", 127: "not installed"}.get(done.returncode, "FAILED")
    return Outcome(step, verdict, time.monotonic() - start, done.stdout)


def report(outcomes: list[Outcome]) -> str:
    lines = ["# The CUDA back end on this machine", "", "| Step | Verdict | Seconds |", "| --- | --- | --- |"]
    lines += [f"| {step.name} | {verdict} | {seconds:.0f} |" for step, verdict, seconds, _ in outcomes]
    for step, verdict, _, output in outcomes:
        if output and not (step.required and verdict == "passed"):
            lines += ["", f"## {step.name}", "", *(f"    {line}" for line in output.splitlines()[-LINES_SHOWN:])]
    return "\n".join([*lines, ""])


def main(folder: Path, plan: list[list[Step]]) -> bool:
    """Whether every step passed. The report is brought up to date after each stage."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline, outcomes = time.monotonic() + SECONDS, list[Outcome]()
    for stage in plan:
        if any(step.required and verdict != "passed" for step, verdict, _, _ in outcomes):
            outcomes += [Outcome(step, "not run") for step in stage]
        else:
            print("running", ", ".join(step.name for step in stage), file=sys.stderr)
            with ThreadPoolExecutor(len(stage)) as pool:
                outcomes += pool.map(lambda step: run(step, deadline), stage)
        (folder / "report.md").write_text(report(outcomes))
    print(report(outcomes), f"This is also in {folder / 'report.md'}.", sep="\n")
    return all(outcome.verdict == "passed" for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(not main(Path(sys.argv[1]), stages()))
