"""Shows that the emulator can fail: plants one fault at a time in a copy of the CUDA source, and runs the op suite."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pybind11

ROOT = Path(__file__).parents[2]
SUITES = {"fft.cuh": "backproject", "backproject.cu": "backproject", "conv_layer.cuh": "conv_stack", "nlm.cu": "nlm"}
SLIPS = [
    ("conv_layer.cuh", "wait_for_copies<2>();", ";"),
    ("conv_layer.cuh", "wait_for_copies<2>();", "wait_for_copies<3>();"),
    ("conv_layer.cuh", "tile_.left - 1", "tile_.left"),
    ("backproject.cu", "column <= length", "column < length"),
    ("nlm.cu", "kWarp + 1 - shuffled_taps", "kWarp + 2 - shuffled_taps"),
]


def faults(sources):
    """Each barrier removed in turn, and each slip: the file, what was done, and its new text."""
    for name in SUITES:
        text = (sources / name).read_text()
        lines = text.splitlines(keepends=True)
        for i, line in enumerate(lines):
            if line.strip() == "__syncthreads();":
                yield name, f"no barrier on line {i + 1}", "".join(lines[:i] + lines[i + 1 :])
        for old, new in (slip[1:] for slip in SLIPS if slip[0] == name):
            assert old in text, f"{name} no longer has {old!r}"
            yield name, f"{new!r} for {old!r}", text.replace(old, new)


def main(copy):
    for folder in ("csrc", "tests/emulator"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "CMakeLists.txt", copy)
    options = [
        "-DBPNP_EMULATOR=ON",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={copy / 'modules'}",
    ]
    subprocess.run(["cmake", "-GNinja", "-S", copy, "-B", copy / "build", *options], check=True, capture_output=True)

    def passes(*tests):
        subprocess.run(["cmake", "--build", copy / "build"], check=True, capture_output=True)
        pytest = [sys.executable, "-m", "pytest", "-x", "-k", "emulator-sm90", *tests]
        environment = os.environ | {"BPNP_TEST_MODULES": str(copy / "modules")}
        return subprocess.run(pytest, cwd=ROOT, env=environment, capture_output=True).returncode == 0

    assert passes("tests/ops/test_self_check.py"), "the source fails with no fault planted"
    missed = 0
    for name, what, text in faults(ROOT / "csrc/cuda"):
        (copy / "csrc/cuda" / name).write_text(text)
        unnoticed = passes(f"tests/ops/test_{SUITES[name]}.py")
        shutil.copy(ROOT / "csrc/cuda" / name, copy / "csrc/cuda")
        print(f"{'MISSED' if unnoticed else 'caught':8}{name}: {what}", flush=True)
        missed += unnoticed
    return missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
