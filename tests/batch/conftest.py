import numpy as np
import pytest
from PIL import Image
from scipy import ndimage


@pytest.fixture
def scene():
    """Makes blurred pictures, each different."""
    rng = np.random.default_rng(0)

    def make(shape=(20, 24), dtype="uint8", top=255):
        blurred = ndimage.gaussian_filter(1.0 * (rng.random(shape) > 0.5), 1, axes=(0, 1))
        return (blurred * top).astype(dtype)

    return make


@pytest.fixture
def folder(tmp_path, scene):
    """Four small PNGs."""
    (tmp_path / "in").mkdir()
    for name in "abcd":
        Image.fromarray(scene()).save(tmp_path / "in" / f"{name}.png")
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def pictures():
    """The content of each output in a folder."""

    def read(folder):
        files = (path for path in folder.rglob("*") if path.is_file() and ".bpnp" not in path.parts)
        return {str(path.relative_to(folder)): path.read_bytes() for path in files if path.suffix != ".html"}

    return read
