import numpy as np
import pytest
from PIL import Image

from bpnp_cuda import psf
from bpnp_cuda.cli import main


@pytest.fixture(autouse=True)
def bead(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray((100 + 1e5 * np.pad(psf.gaussian(1.5), ((2, 12), (9, 5)))).round().astype("uint16")).save(
        "bead.png"
    )


def run(arguments):
    with pytest.raises(SystemExit) as stop:
        main(["psf", *arguments.split()])
    return stop.value.code


@pytest.mark.parametrize("name", ["clean.tif", "clean.npy", "clean.csv"])
def test_a_bead_is_cleaned_and_saved(name):
    assert run(f"bead.png --clean --size 13 -o {name}") == 0
    assert abs(psf.load(name) - psf.gaussian(1.5)).max() < 1e-4


def test_a_raw_bead_is_shown_with_advice(capsys):
    assert run("bead.png") == 0
    assert "--clean" in capsys.readouterr().err


def test_it_is_drawn_on_a_terminal_and_in_a_file(capsys, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    assert run("gaussian:2 --plot psf.png") == 0
    shown = capsys.readouterr().out
    assert "17×17 pixels" in shown and "deviation 2.00 by 2.00" in shown and shown.count("▀") == 2 * 16 * 32
    with Image.open("psf.png") as image:
        assert np.array(image).std() > 20


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [("bead.png --clean -o bead.png", "exists"), ("box:3 -o a.jpg", "'.jpg'"), ("bead.png -o a.tif", "raw bead")],
)
def test_nothing_is_overwritten_or_saved_wrongly(tmp_path, arguments, cause):
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert cause in run(arguments)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
