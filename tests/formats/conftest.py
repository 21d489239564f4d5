import numpy as np
import pytest

from bpnp_cuda.formats import open_picture


@pytest.fixture
def pixels():
    rng = np.random.default_rng(0)
    return lambda shape, dtype="uint8": (rng.random(shape) * (255 if dtype == "uint8" else 30000)).astype(dtype)


@pytest.fixture
def rewrite():
    """Writes a file again with its own pixels, in the output's type. Returns the new path and the frames."""

    def run(path, dtype=None, suffix=None):
        copy = path.with_name("copy" + (suffix or path.suffix))
        frames = []

        def converted(picture):
            for frame in picture.frames():
                frames.append(frame)
                yield frame.pixels.astype(picture.output_type(frame.pixels.dtype), order="C")

        with open_picture(path, dtype) as picture, copy.open("w+b") as file:
            picture.write(file, converted(picture), copy.suffix)
            assert picture.frame_count == len(frames)
        return copy, frames

    return run
