"""The batch job from start to end."""

import contextlib
import dataclasses
import os
import sqlite3
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from bpnp_cuda.batch.cluster import run_on_cluster
from bpnp_cuda.batch.job import Job
from bpnp_cuda.batch.pipeline import run_here
from bpnp_cuda.batch.plan import Plan
from bpnp_cuda.batch.progress import Progress
from bpnp_cuda.batch.psf_folder import PsfFolder
from bpnp_cuda.batch.record import Record
from bpnp_cuda.batch.settings import Settings, planes_of
from bpnp_cuda.batch.solver import new_deblurrer
from bpnp_cuda.batch.summary import Summary
from bpnp_cuda.psf import parse

PathName = str | os.PathLike[str]


def _read_psf(psf: Any) -> tuple[np.ndarray | None, PsfFolder | Path | None]:
    """The PSF of all pictures, if there is one, and the file or folder that PSFs come from."""
    if not isinstance(psf, str | os.PathLike):
        return planes_of(np.asarray(psf, np.float64)), None
    if os.fspath(psf) and Path(psf).is_dir():
        return None, PsfFolder(Path(psf))
    return planes_of(parse(psf)), Path(psf) if Path(psf).is_file() else None


def _check(settings: Settings, scheduler: str | None) -> None:
    """Bad settings are one error, not one for each file. This imports torch, so an idle resume goes without."""
    here = settings if scheduler is None else dataclasses.replace(settings, device=None)
    new_deblurrer(here, [[1.0]] if settings.psf is None else settings.psf)
    if settings.model is not None:
        from bpnp_cuda.denoisers.model_file import load_model

        load_model(Path(settings.model))


def _in_words(psf: Any, settings: Settings) -> str:
    shown = {name: getattr(settings, name) for name in ("method", "model", "boundary", "data_range", "dtype")}
    shown["noise"] = "estimated" if settings.noise is None else settings.noise
    source = os.fspath(psf) if isinstance(psf, str | os.PathLike) else f"an array of shape {np.shape(psf)}"
    return "; ".join([f"PSF {source}", *(f"{name} {value}" for name, value in shown.items() if value is not None)])


def deblur_files(
    inputs: PathName | Iterable[PathName],
    psf: Any,
    output: PathName,
    *,
    noise: float | None = None,
    method: Any = "fast",
    model: PathName | None = None,
    boundary: str = "unknown",
    data_range: tuple[float, float] | None = None,
    dtype: Any = None,
    precision: str = "auto",
    device: Any = None,
    keep_jpeg: bool = False,
    scheduler: str | None = None,
    progress: bool = False,
) -> Summary:
    """Deblurs files, and folders with all below them, into the folder `output`. Calling it again resumes.

    Args:
        psf: an array, a file, a formula such as `"gaussian:1.6"`, or a folder with a PSF for each picture.
        model: a file from `bpnp train`, for the default method.
        dtype: the type to write, where a file's format can hold it.
        keep_jpeg: write a JPEG for a JPEG, and not a PNG.
        scheduler: the address of a Dask scheduler whose workers see the same files.
        progress: show progress and failures on standard error.

    The other options are `deblur`'s. A bad file does not stop the rest: look at the result's `failures`.

    Raises:
        ValueError: the job cannot start, and no output has changed.
        OSError: the output folder takes no more. Finished files are kept.
    """
    start, summary, output = time.monotonic(), Summary(), Path(output).resolve()
    if output.exists() and not output.is_dir():
        raise ValueError(f"output {str(output)!r} is a file; pass a folder")
    kernel, psf_source = _read_psf(psf)
    with contextlib.suppress(TypeError):
        dtype = dtype and np.dtype(dtype).name
    model = None if model is None else str(Path(model).resolve())
    settings = Settings(kernel, noise, method, model, boundary, data_range, dtype, precision, device)
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else [Path(path) for path in inputs]
    with contextlib.closing(Plan(output, summary, psf_source, keep_jpeg)) as plan:
        plan.add_inputs(paths)
        if not Record.location(output).exists():
            _check(settings, scheduler)
        try:
            with contextlib.closing(Record(output)) as record:
                job = Job(plan, record, settings, summary, Progress(summary, progress))
                job.sort_out()
                if job.progress.files:
                    _check(settings, scheduler)
                    job.discard_report()
                    with job.progress:
                        if scheduler is None:
                            run_here(job.tasks(), settings, job.finish, job.progress.advance)
                        else:
                            run_on_cluster(job.tasks(), settings, job.finish, scheduler)
                summary.failures.sort()
                summary.seconds = time.monotonic() - start
                job.write_report(_in_words(psf, settings))
        except (OSError, sqlite3.DatabaseError) as error:
            raise OSError(
                f"cannot write to {str(output)!r}: {getattr(error, 'strerror', None) or error}; finished files are "
                "kept, so check for a full disk and run the same command again"
            ) from error
    return summary
