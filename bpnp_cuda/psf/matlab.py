"""A PSF from a MATLAB file: v7.3 through h5py, the older versions through SciPy."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from bpnp_cuda.formats.picture import check_pixels

_DEEPEST = 8  # cells and structures may refer to themselves


def _arrays(name: str, value: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """Each numeric matrix in a variable, under the MATLAB expression that selects it."""
    if depth > _DEEPEST:
        return
    if isinstance(value, h5py.Group):
        members = [(f"{name}.{field}", value[field]) for field in value]
    elif isinstance(value, h5py.Dataset) and h5py.check_ref_dtype(value.dtype):
        members = [(f"{name}{{{n}}}", value.file[cell]) for n, cell in enumerate(value[()].flat, 1)]
    elif not isinstance(value, h5py.Dataset | np.ndarray):
        members = []
    elif value.dtype.names and isinstance(value, np.ndarray):
        members = [
            (f"{name}.{field}", value[field].item() if value.size == 1 else value[field]) for field in value.dtype.names
        ]
    elif value.dtype == object:
        members = [(f"{name}{{{n}}}", cell) for n, cell in enumerate(value.T.flat, 1)]
    else:
        members = []
        is_text = isinstance(value, h5py.Dataset) and value.attrs.get("MATLAB_class") == b"char"
        if value.dtype.kind in "biuf" and value.ndim in (2, 3) and value.size > 1 and not is_text:
            yield name, value
    for member in members:
        yield from _arrays(*member, depth + 1)


def _choose(variables: Any, choice: str | None) -> Any:
    names = [name for name in variables if not name.startswith(("#", "__"))]
    found = dict(pair for name in names for pair in _arrays(name, variables[name]))
    if not found:
        raise ValueError("it holds no full, real matrix; save the PSF as one")
    by_number = {str(number): value for number, value in enumerate(found.values(), 1)}
    if choice in found or choice in by_number:
        return (found | by_number)[choice]
    if choice is None and len(found) == 1:
        return by_number["1"]
    problem = f"it holds {len(found)} matrices" if choice is None else f"it holds no {choice!r}"
    listed = ", ".join(list(found)[:10]) + ", …" * (len(found) > 10)
    raise ValueError(
        f"{problem}; choose among {listed} by name or number, as FILE.mat:{next(iter(found))} or FILE.mat:1"
    )


def read_matlab(path: Path, choice: str | None) -> np.ndarray:
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            dataset = _choose(file, choice)
            check_pixels(dataset.shape)
            matrix = dataset[()].T  # MATLAB stores columns first
    else:
        from scipy.io import loadmat

        matrix = _choose(loadmat(path), choice)
    return np.moveaxis(matrix, 2, 0) if matrix.ndim == 3 else matrix
