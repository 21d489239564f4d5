"""What a job does to each file, and a fingerprint of all that decides its pixels."""

import dataclasses
import functools
import hashlib
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np

import bpnp_cuda
from bpnp_cuda.batch.identity import digest
from bpnp_cuda.formats.picture import ALL_TYPES

_WEIGHTS = Path(bpnp_cuda.__file__).parent / "weights"


def planes_of(psf: np.ndarray) -> np.ndarray:
    """One picture's PSF as (C or 1, h, w)."""
    if psf.ndim not in (2, 3, 4) or psf.size == 0 or (psf.ndim == 4 and len(psf) > 1):
        raise ValueError(f"psf has shape {psf.shape}; pass (h, w) or (C, h, w), or a folder with one for each picture")
    return psf.reshape(-1, *psf.shape[-2:])


def _describe(value: Any) -> Any:
    """Equal only for values that are sure to give the same result."""
    if isinstance(value, np.ndarray):
        return value.shape, value.dtype.str, hashlib.sha256(value.tobytes()).hexdigest()
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if fields.get("model") is not None and Path(fields["model"]).is_file():
            fields["model"] = digest(fields["model"])
        fields.pop("device", None)
        return type(value).__name__, {name: _describe(part) for name, part in fields.items()}
    if isinstance(value, tuple | list):
        return [_describe(part) for part in value]
    if isinstance(value, int | float | np.number):
        return float(value)
    return value if isinstance(value, str | bytes | None) else uuid.uuid4()  # a function may have changed


@dataclasses.dataclass(frozen=True, eq=False)
class Settings:
    psf: np.ndarray | None  # None if each picture has its own
    noise: float | None = None
    method: Any = "fast"
    model: str | None = None
    boundary: str = "unknown"
    data_range: tuple[float, float] | None = None
    dtype: str | None = None
    precision: str = "auto"
    device: Any = None

    def __post_init__(self) -> None:
        if self.dtype not in (None, *ALL_TYPES):
            raise ValueError(f"dtype is {self.dtype!r}; use one of {', '.join(ALL_TYPES)}")
        if self.model is not None and self.method != "fast":
            raise ValueError(f"model is for the method 'fast', and method is {self.method!r}; pass one of them")
        if self.model is not None and not Path(self.model).is_file():
            raise ValueError(f"model {os.fspath(self.model)!r} is not a file; pass one that `bpnp train` wrote")

    @functools.cached_property
    def fingerprint(self) -> bytes:
        weights = [digest(path) for path in sorted(_WEIGHTS.glob("*.safetensors"))]
        return hashlib.sha256(repr((bpnp_cuda.__version__, weights, _describe(self))).encode()).digest()[:16]
