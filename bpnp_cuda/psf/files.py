"""PSFs from files, and from the short descriptions that the command line takes."""

import io
import os
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bpnp_cuda import formats
from bpnp_cuda.formats.picture import check_pixels, reading
from bpnp_cuda.psf import shapes
from bpnp_cuda.psf.text import read_text

TEXT_SUFFIXES = (".txt", ".csv", ".tsv", ".dat", ".dlm", ".asc")
SUFFIXES = (*formats.SUFFIXES, *TEXT_SUFFIXES, ".mat")
EXAMPLES = "gaussian:1.6, gaussian:fwhm=3.8, box:9, disk:4 or motion:15,30"
_FORMULAS: dict[str, Callable[..., np.ndarray]] = {
    formula.__name__: formula for formula in (shapes.gaussian, shapes.box, shapes.disk, shapes.motion)
}


def _read_picture(path: Path) -> np.ndarray:
    planes: list[np.ndarray] = []
    with formats.open_picture(path) as picture:
        for frame in picture.frames():
            pixels = frame.displayed(frame.pixels)[..., : frame.light]
            grey = frame.colour and (pixels == pixels[..., :1]).all()
            planes.extend(np.moveaxis(pixels[..., :1] if grey else pixels, 2, 0))
    if len({plane.shape for plane in planes}) > 1:
        raise ValueError("its pages differ in size; save the PSF alone")
    inner = planes[0][1:-1, 1:-1]
    white = planes[0] == planes[0].max()
    if min(inner.shape) >= 5 and white[[0, -1]].all() and white[:, [0, -1]].all() and inner.min() < inner.max() / 2:
        raise ValueError("it is dark on a white ground; invert it, so that light is bright")
    return planes[0] if len(planes) == 1 else np.stack(planes)


def read(path: str | os.PathLike[str]) -> np.ndarray:
    """The values in a PSF file, unscaled."""
    chosen = re.fullmatch(r"(.+\.mat):([^/\\]+)", os.fspath(path), re.IGNORECASE)
    file, choice = (Path(chosen[1]), chosen[2]) if chosen else (Path(path), None)
    suffix = file.suffix.lower()
    if not file.is_file():
        raise ValueError(f"psf {str(file)!r} is not a file; pass one that exists, or a formula such as {EXAMPLES}")
    try:
        with reading(file):
            if suffix == ".npy":
                values = formats.npy.mapped(file)
                check_pixels(values.shape)
                if values.ndim not in (2, 3, 4):
                    raise ValueError(f"its shape is {values.shape}; save it as (h, w), (C, h, w) or (N, C, h, w)")
                return np.array(values)
            if suffix == ".mat":
                from bpnp_cuda.psf.matlab import read_matlab

                return read_matlab(file, choice)
            if suffix in formats.SUFFIXES:
                return _read_picture(file)
            if suffix in TEXT_SUFFIXES:
                return read_text(file)
            raise ValueError(f"its type is unknown; use one of {' '.join(SUFFIXES)}")
    except ValueError as error:
        raise ValueError(f"psf {str(file)!r}: {error}") from error


def load(path: str | os.PathLike[str]) -> np.ndarray:
    """The PSF in a picture, `.npy`, text, CSV or MATLAB file: (h, w), or (C, h, w) if it has channels or pages.

    Where a MATLAB file holds several matrices, add the name or number of one, as in `"kernels.mat:3"`.
    """
    return shapes.normalised(read(path), f"psf {os.fspath(path)!r}")


def parse(description: str | os.PathLike[str]) -> np.ndarray:
    """The PSF that `--psf` means: a file, or a formula with its arguments, such as `"motion:15,30"`."""
    name, _, arguments = os.fspath(description).partition(":")
    formula = _FORMULAS.get(name.lower())
    if formula is None or Path(description).is_file():
        return load(description)
    unreadable = ValueError(f"psf {os.fspath(description)!r} is not understood; write it as {EXAMPLES}")
    try:
        parts = [part.rpartition("=") for part in arguments.split(",")]
        ordered = [float(value) for key, _, value in parts if not key]
        named = {key.strip().lower(): float(value) for key, _, value in parts if key}
    except ValueError:
        raise unreadable from None
    if formula is shapes.gaussian and (len(ordered) > 1 or (ordered and "fwhm" in named)):
        raise unreadable  # "gaussian:1,6" is a decimal comma, not a size
    try:
        return formula(*ordered, **named)
    except TypeError:
        raise unreadable from None
    except ValueError as error:
        raise ValueError(f"psf {os.fspath(description)!r}: {error}") from None


def encode(psf: np.ndarray, suffix: str) -> bytes:
    """The content of a file that `load` reads back."""
    content, suffix = io.BytesIO(), suffix.lower()
    if suffix == ".npy":
        np.save(content, psf)
    elif suffix in (".tif", ".tiff") and psf.ndim <= 3:
        import tifffile

        tifffile.imwrite(content, psf.astype(np.float32), photometric="minisblack")
    elif suffix in (".txt", ".csv") and psf.ndim == 2:
        np.savetxt(content, psf, "%.17g", "," if suffix == ".csv" else " ")
    else:
        raise ValueError(
            f"a PSF of shape {psf.shape} cannot be saved as {suffix!r}; "
            "use .npy or .tif, or for one plane .txt or .csv (--plot draws it)"
        )
    return content.getvalue()
