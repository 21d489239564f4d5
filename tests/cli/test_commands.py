import json
import re
import subprocess
import sys

import pytest
from PIL import Image
from typer.testing import CliRunner

import bpnp_cuda as bpnp
from bpnp_cuda.cli import build_app, main
from bpnp_cuda.ops import native


def run(*arguments):
    result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_help_does_not_wait_for_torch():
    code = "import sys; from bpnp_cuda.cli import build_app; build_app(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_info():
    assert re.search(rf"{bpnp.__version__}.*{native.cores['cpu'].name}.*threads.*native cpu", run("info"), re.DOTALL)


def test_demo(tmp_path):
    before, after = map(float, re.findall(r"([\d.]+) dB", run("demo", "-o", str(tmp_path / "demo.png"))))
    assert after > before + 7
    assert Image.open(tmp_path / "demo.png").width == 1000


def test_demo_leaves_other_files_alone(tmp_path):
    Image.new("L", (3, 3)).save(tmp_path / "demo.png")
    with pytest.raises(SystemExit, match=r"^bpnp: --output .* exists"):
        main(["demo", "-o", str(tmp_path / "demo.png")])


def test_bench_reports_errors_and_ratios():
    arguments = ["bench", "step", "--shape", "2x1x20x31", "--seconds", "0"]
    (row,) = json.loads(run(*arguments, "--json"))["rows"]
    assert row["shape"] == [2, 1, 20, 31] and 0 < row["error"] < 2e-5
    assert row["ratios"].keys() == {"torch.fft", "scipy.fft"}
    assert "scipy.fft" in run(*arguments)


def test_an_error_is_one_line_of_plain_text():
    with pytest.raises(SystemExit, match=r"^bpnp: kernel '\\x1b\[2J\\n' is unknown[^\n\x1b]*$"):
        main(["bench", "\x1b[2J\n"])
