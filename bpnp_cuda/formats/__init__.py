"""Picture files: read frame by frame, and written again with new pixels and their own metadata. No torch is needed."""

import contextlib
import importlib
from collections.abc import Iterator
from pathlib import Path

from bpnp_cuda.formats import npy
from bpnp_cuda.formats.picture import Picture, reading

__all__ = ["SUFFIXES", "npy", "open_picture"]

SUFFIXES = {
    ".png": "png",
    **dict.fromkeys((".jpg", ".jpeg", ".jpe", ".jfif"), "jpeg"),
    **dict.fromkeys((".tif", ".tiff", ".btf", ".tf8"), "tiff"),
    ".npy": "npy",
    **dict.fromkeys((".fits", ".fit", ".fts"), "fits"),
}
_SIGNATURES = {
    "png": (b"\x89PNG\r\n\x1a\n",),
    "jpeg": (b"\xff\xd8\xff",),
    "tiff": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "npy": (b"\x93NUMPY",),
    "fits": (b"SIMPLE",),
}


@contextlib.contextmanager
def open_picture(path: Path, wanted_type: str | None = None) -> Iterator[Picture]:
    """Reads a file's header. A bad file gets a ValueError, which leaves naming the file to the caller."""
    kind = SUFFIXES[path.suffix.lower()]
    with contextlib.ExitStack() as resources:
        with reading(path):
            with path.open("rb") as file:
                start = file.read(8)
            if not start.startswith(_SIGNATURES[kind]):
                real = next((name for name, marks in _SIGNATURES.items() if start.startswith(marks)), None)
                raise ValueError(
                    f"it holds {real.upper()}, not {kind.upper()}; rename it to .{real}"
                    if real
                    else f"it is not a {kind.upper()} file, despite its name"
                )
            picture = importlib.import_module(f"{__name__}.{kind}").File(path, resources)
        picture.wanted_type = wanted_type
        yield picture
