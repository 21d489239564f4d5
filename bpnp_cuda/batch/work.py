"""The work on one file, the same in a local thread and on a cluster: read, deblur and write, frame by frame."""

import contextlib
import io
import os
import statistics
from collections import deque
from collections.abc import Iterator
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bpnp_cuda import formats, psf
from bpnp_cuda.batch.identity import digest, stamp_of
from bpnp_cuda.batch.plan import Entry
from bpnp_cuda.batch.record import Row, new_partial
from bpnp_cuda.batch.samples import sample_pair
from bpnp_cuda.batch.settings import planes_of
from bpnp_cuda.batch.solver import Request, Solved, Solver
from bpnp_cuda.formats.picture import Frame, Picture

_PIXELS_AHEAD = 2**20
_FRAMES_AHEAD = 64
_ROWS_AT_ONCE = 256


class Task(NamedTuple):
    entry: Entry
    output: Path
    recipe: bytes
    psf_file: Path | None
    sampled: bool


class Written(NamedTuple):
    partial: Path
    row: Row
    other_type: bool


class WriteError(OSError):
    """The output folder takes no more, so the run must stop."""


class _CheckedFile(io.BufferedRandom):
    """It hides its descriptor. Given one, NumPy writes through C's buffers, and can lose their tail on a full disk."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation


def _store(values: np.ndarray, destination: np.ndarray) -> int:
    """Rounds and clips (H, W, C) floats to the destination's type. Returns how many pixels were clipped."""
    whole = destination.dtype.kind != "f"
    limits = np.iinfo(destination.dtype) if whole else np.finfo(destination.dtype)
    low, high = float(limits.min), float(limits.max)
    if whole and high > limits.max:  # the top of a 64-bit integer rounds up
        high = np.nextafter(high, 0)
    clipped = 0
    for start in range(0, len(values), _ROWS_AT_ONCE):
        rows = values[start : start + _ROWS_AT_ONCE]
        rows = rows.round() if whole else rows
        inside = rows.clip(low, high)
        clipped += int(np.count_nonzero((inside != rows).any(2)))
        destination[start : start + _ROWS_AT_ONCE] = inside
    return clipped


@dataclass
class _Deblurring:
    """A file's frames on their way through the solver."""

    task: Task
    picture: Picture
    solver: Solver
    psf: np.ndarray
    pixels: int = 0
    clipped: int = 0
    seconds: float = 0
    other_type: bool = False
    noises: list[float] = field(default_factory=list)
    sample: tuple[bytes | None, bytes | None] = (None, None)

    def frames(self) -> Iterator[np.ndarray]:
        ahead = min(max(_PIXELS_AHEAD // self.picture.frame_pixels, 1), _FRAMES_AHEAD)
        waiting: deque[tuple[int, Frame, list[tuple[slice, Future[Solved]]]]] = deque()
        for number, frame in enumerate(self.picture.frames()):
            waiting.append((number, frame, self._submit(frame)))
            if len(waiting) > ahead:
                yield self._collect(*waiting.popleft())
        while waiting:
            yield self._collect(*waiting.popleft())

    def _submit(self, frame: Frame) -> list[tuple[slice, Future[Solved]]]:
        channels = frame.channels * frame.light
        if len(self.psf) not in (1, channels):
            raise ValueError(f"it has {channels} channel(s) and the PSF has {len(self.psf)} planes; pass one 2-D PSF")
        output_type = self.picture.output_type(frame.pixels.dtype)
        float_type = np.promote_types(output_type, np.float32).name
        parts = [slice(0, 3)] * frame.colour + [slice(n, n + 1) for n in range(3 * frame.colour, frame.light)]
        psfs = self.psf[frame.channel * frame.light :]
        requests = [
            Request(
                frame.displayed(frame.pixels)[..., part], self.psf if len(self.psf) == 1 else psfs[part], float_type
            )
            for part in parts
        ]
        return list(zip(parts, map(self.solver.submit, requests), strict=True))

    def _collect(self, number: int, frame: Frame, parts: list[tuple[slice, Future[Solved]]]) -> np.ndarray:
        solved = [future.result() for _, future in parts]
        self.noises += [part.noise for part in solved]
        self.seconds += sum(part.seconds for part in solved)
        output, dtype = solved[0].image, self.picture.output_type(frame.pixels.dtype)
        if (output.shape, output.dtype, frame.orientation) != (frame.pixels.shape, dtype, 1):
            output = np.empty(frame.pixels.shape, dtype)
            for (samples, _), part in zip(parts, solved, strict=True):
                self.clipped += _store(part.image, frame.displayed(output)[..., samples])
            _store(frame.pixels[..., frame.light :].astype(np.float64), output[..., frame.light :])
        self.pixels += output.shape[0] * output.shape[1]
        self.other_type |= self.picture.wanted_type not in (None, output.dtype.name)
        if self.task.sampled and number == self.picture.frame_count // 2:
            self.sample = sample_pair(*(frame.displayed(both)[..., parts[0][0]] for both in (frame.pixels, output)))
        self.solver.advance(self.task.entry.number, self.task.entry.size / self.picture.frame_count)
        return output


def _write(task: Task, solver: Solver, partial: Path) -> Written:
    entry, source = task.entry, Path(task.entry.source)
    kernel = solver.settings.psf if task.psf_file is None else psf.load(task.psf_file)
    assert kernel is not None
    with formats.open_picture(source, solver.settings.dtype) as picture, solver.room_for(picture.frame_pixels):
        stamp, source_digest = stamp_of(source.stat()), digest(source)
        run = _Deblurring(task, picture, solver, planes_of(kernel))
        try:
            with _CheckedFile(io.FileIO(partial, "x+")) as file:
                picture.write(file, run.frames(), Path(entry.name).suffix)
                file.flush()
                os.fsync(file.raw.fileno())
        except OSError as error:
            if error.errno is None:  # an encoder's complaint about this one picture
                raise
            raise WriteError(error.errno, error.strerror) from error
    if stamp_of(source.stat()) != stamp:
        raise ValueError("it changed while it was being read; run again")
    identities = stamp_of(partial.stat()), digest(partial), os.fsencode(source), stamp, source_digest
    findings = run.pixels, statistics.median(run.noises), run.clipped, run.seconds
    row = Row(os.fsencode(entry.name), *identities, task.recipe, *findings, *run.sample)
    return Written(partial, row, run.other_type)


def deblur_file(task: Task, solver: Solver) -> Written | str:
    """The output, whole but not yet under its name, or why this file has none."""
    partial = new_partial(task.output)
    try:
        return _write(task, solver, partial)
    except Exception as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        if isinstance(error, WriteError | CancelledError):
            raise
        if isinstance(error, MemoryError):
            return "there is not enough memory for it"
        return str(error) if isinstance(error, ValueError | OSError) else f"{type(error).__name__}: {error}"
