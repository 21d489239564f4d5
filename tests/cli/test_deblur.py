import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

from bpnp_cuda.cli import main


@pytest.fixture(autouse=True)
def pictures(tmp_path, monkeypatch):
    (tmp_path / "in").mkdir()
    for number in range(3):
        image = np.random.default_rng(number).integers(0, 255, (16, 20), np.uint8)
        Image.fromarray(image).save(tmp_path / "in" / f"{number}.png")
    monkeypatch.setenv("PYTHONPATH", ":".join(filter(None, sys.path)))
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["deblur", *arguments])
    return stop.value.code


def test_a_bad_file_is_named_as_text_and_the_rest_go_on(tmp_path, capsys):
    (tmp_path / "in" / "[red]\x1b[2J\n.png").touch()
    assert run("in", "--psf", "box:3", "-o", "out") == 1
    out, err = capsys.readouterr()
    assert r"[red]\x1b[2J\n.png: the file is empty" in err and "\x1b" not in out + err and "\r" not in err
    assert "3 files deblurred" in out and "1 failed" in out and "files/s" in err and "left" in err


def test_a_terminal_gets_a_bar_and_names_stay_text(tmp_path, capsys, monkeypatch):
    (tmp_path / "in" / "[bold]:smile:.png").touch()
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    run("in", "--psf", "box:3", "-o", "out")
    shown = capsys.readouterr().err
    assert "━" in shown and "[bold]:smile:.png" in shown


@pytest.mark.parametrize(("image", "cause"), [(np.full((9, 9), np.nan), "NaN"), (np.ones((2, 2)), "larger than")])
def test_one_bad_file_gets_one_line(capsys, image, cause):
    np.save("a.npy", image)
    assert run("a.npy", "--psf", "box:3", "-o", "out") == 1
    [line] = "".join(capsys.readouterr()).splitlines()
    assert "a.npy" in line and cause in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("none --psf box:3", "'none' does not exist"),
        ("in --psf none.tif", "psf 'none.tif'"),
        ("in --psf bead.npy", "raw bead"),
        ("in --psf box:3 --noise -1", "noise is -1"),
        ("in --psf box:3 --noise abc", "--noise is 'abc'"),
        ("in --psf box:3 --data-range 0 1,5", "HIGH is '1,5'"),
        ("in --psf box:3 --model bead.npy", "bpnp train"),
        ("in --psf box:3 -o bead.npy", "is a file"),
    ],
)
def test_bad_arguments_get_one_line(arguments, cause):
    np.save("bead.npy", 100 + 1000 * np.exp(-0.5 * ((np.indices((15, 15)) - 7) ** 2).sum(0)))
    message = run("-o", "out", *arguments.split())
    assert cause in message and "\n" not in message


def test_an_idle_resume_does_not_import_torch():
    assert run("in", "--psf", "box:3", "-o", "out") == 0
    script = "import sys; sys.modules['torch'] = None; from bpnp_cuda.cli import main; main()"
    idle = subprocess.run(
        [sys.executable, "-c", script, "deblur", "in", "--psf", "box:3", "-o", "out"], capture_output=True
    )
    assert idle.returncode == 0 and b"3 already done" in idle.stdout


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_resumes_to_the_same_files(tmp_path, stop):
    for number in range(10):
        np.save(f"in/{number}.npy", np.random.default_rng(number).random((48, 48 + number)))
    command = [sys.executable, "-m", "bpnp_cuda", "deblur", "in", "--psf", "box:3", "-o", "out"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        while not list(tmp_path.glob("out/*.npy")) and process.poll() is None:
            time.sleep(0.005)
        process.send_signal(stop)
        errors = process.communicate(timeout=60)[1]
    assert process.returncode == (130 if stop == signal.SIGINT else -stop) and "Traceback" not in errors
    assert stop == signal.SIGKILL or not list(tmp_path.rglob("*.part"))
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/*.npy")}
    assert run("in", "--psf", "box:3", "-o", "out") == run("in", "--psf", "box:3", "-o", "clean") == 0
    assert finished == {path: path.stat().st_mtime_ns for path in finished} and not list(tmp_path.rglob("*.part"))
    for path in (tmp_path / "in").iterdir():
        assert (tmp_path / "out" / path.name).read_bytes() == (tmp_path / "clean" / path.name).read_bytes()
