"""Where the work on files meets the `Deblurrer`."""

import contextlib
import functools
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from bpnp_cuda.batch.settings import Settings


class Request(NamedTuple):
    pixels: np.ndarray  # (H, W, 1 or 3)
    psf: np.ndarray  # (1 or 3, h, w)
    float_type: str  # of the result; rounding comes later, where clipped pixels are counted

    def batches_with(self, other: "Request") -> bool:
        mine, others = ((r.pixels.shape, r.pixels.dtype, r.float_type) for r in (self, other))
        return mine == others and np.array_equal(self.psf, other.psf)


class Solved(NamedTuple):
    image: np.ndarray
    noise: float
    seconds: float


def new_deblurrer(settings: Settings, psf: Any, float_type: str = "float32") -> Any:
    from bpnp_cuda.deblurrer import Deblurrer
    from bpnp_cuda.methods import Fast

    options = {name: getattr(settings, name) for name in ("noise", "boundary", "data_range", "precision", "device")}
    method = settings.method if settings.model is None else Fast(model=settings.model)
    return Deblurrer(psf, method=method, channel_axis=-1, dtype=float_type, **options)


class Solver:
    """Solves each request at once, in the thread that makes it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._deblurrer = functools.lru_cache(maxsize=8)(self._new_deblurrer)

    def _new_deblurrer(self, psf: bytes, shape: tuple[int, ...], float_type: str) -> Any:
        return new_deblurrer(self.settings, np.frombuffer(psf).reshape(shape), float_type)

    def solve(self, requests: Sequence[Request]) -> list[Solved]:
        """The requests must batch with each other."""
        first = requests[0]
        deblurrer = self._deblurrer(first.psf.tobytes(), first.psf.shape, first.float_type)
        start = time.perf_counter()
        batch = first.pixels[None] if len(requests) == 1 else np.stack([request.pixels for request in requests])
        images, noises = self._run(deblurrer, batch)
        seconds = (time.perf_counter() - start) / len(requests)
        return [Solved(image, float(noise), seconds) for image, noise in zip(images, noises.flat, strict=True)]

    def _run(self, deblurrer: Any, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        result = deblurrer.solve(batch)
        return result.image, result.noise

    def submit(self, request: Request) -> Future[Solved]:
        future: Future[Solved] = Future()
        future.set_result(self.solve([request])[0])
        return future

    def room_for(self, pixels: int) -> contextlib.AbstractContextManager[None]:
        """Held while a file with frames of this size is in memory."""
        return contextlib.nullcontext()

    def advance(self, number: int, size: float) -> None:
        """Called when the frames for `size` more bytes of input `number` are done."""
