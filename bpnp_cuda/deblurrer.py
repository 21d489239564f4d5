"""The front door: checks the arguments, and takes a batch through the restorer a few pictures or a tile at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bpnp_cuda import methods, options
from bpnp_cuda.arrays import ChannelAxis, Images, as_torch_dtype, is_lazy, on_stream_of
from bpnp_cuda.collector import Collector
from bpnp_cuda.levels import exact_type
from bpnp_cuda.operators.psf_checks import check_fit
from bpnp_cuda.operators.unseen_border import reach
from bpnp_cuda.restorer import Restorer

PIXELS_AT_ONCE = {"cpu": 1 << 19, "cuda": 1 << 24}  # enough to fill the device
RESTORERS_KEPT = 4


@dataclass(frozen=True)
class Result:
    """Arrays are of the input's kind and in its units. Independent planes count as images of their own."""

    image: Any
    noise: Any  # the deviation, given or estimated, for each image
    residuals: Any  # (iterations, ...): ‖Hx - y‖₂ for each image, as each iteration began
    iterations: int
    converged: bool | None  # None for a method of fixed length


class _Part(NamedTuple):
    """A run of pictures on the device that solves them."""

    pictures: slice
    restorer: Restorer
    y: Tensor
    noise: Tensor | None


def _runs(keys: Sequence[object], longest: int, first: int = 0) -> Iterator[slice]:
    """Cuts a sequence, from `first` on, into runs of equal keys, none longer than `longest`."""
    for index in range(first + 1, len(keys) + 1):
        if index == len(keys) or keys[index] != keys[first] or index - first == longest:
            yield slice(first, index)
            first = index


class Deblurrer:
    """`deblur` for one PSF and many calls. It keeps spectra and CUDA graphs, pickles, and can be shared by threads."""

    def __init__(
        self,
        psf: Any,
        *,
        noise: Any = None,
        method: str | methods.Method = "fast",
        boundary: str = "unknown",
        channel_axis: ChannelAxis = "auto",
        data_range: tuple[float, float] | None = None,
        dtype: Any = None,
        precision: str = "auto",
        device: str | torch.device | None = None,
    ) -> None:
        self.psf = options.normalised_psf(psf)
        self.noise = options.noise_levels(noise)
        self.method = methods.resolve(method)
        self.boundary = options.one_of("boundary", boundary, ("unknown", "circular"))
        self.channel_axis = channel_axis
        self.data_range = options.data_range(data_range)
        self.dtype = None if dtype is None else as_torch_dtype(dtype)
        self.precision = options.one_of("precision", precision, ("auto", "float32", "reduced"))
        self.device = options.available_device(device)
        self._restorers: dict[object, Restorer] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_restorers": {}}

    def __call__(self, image: Any) -> Any:
        if is_lazy(image):
            from bpnp_cuda.lazy import deblur_lazily

            return deblur_lazily(self, image)
        return self.solve(image).image

    @torch.no_grad()
    def solve(self, image: Any, callback: Callable[[Result], object] | None = None) -> Result:
        """Deblur, and say how it went.

        `callback` gets the result so far after each iteration. The whole batch is then in progress at once.
        """
        with on_stream_of(image):
            batch = _Batch(self, Images.read(image, self.channel_axis))
            return self._solve(batch) if callback is None else self._solve_in_step(batch, callback)

    def _solve(self, batch: "_Batch") -> Result:
        job = Collector(batch.images, self.dtype, batch.device)
        done, at_once, last_try = 0, batch.at_once, False
        while pictures := next(_runs(batch.reaches, at_once, done), None):
            try:
                self._solve_part(batch.part(pictures), job)
                done, last_try = pictures.stop, False
            except torch.OutOfMemoryError:
                if last_try:
                    raise
                count = pictures.stop - pictures.start
                at_once, last_try = max(1, count // 2), count <= 2
                self._restorers = {}  # and their graphs
                job.forget(pictures)
        return Result(*job.finish(), None)

    def _solve_part(self, part: _Part, job: Collector) -> None:
        pictures, restorer, y, noise = part
        replayed = restorer.replay(y, noise, self.data_range)
        levels = replayed[0] if replayed else restorer.measure(y, noise, self.data_range)
        job.add_levels(pictures, levels)
        for tile in restorer.tiles:
            job.add_tile(pictures, levels, tile, *(replayed[1:] if replayed else restorer.finish(y, levels, tile)))

    def _solve_in_step(self, batch: "_Batch", callback: Callable[[Result], object]) -> Result:
        job, pieces, iterates = Collector(batch.images, self.dtype, batch.device), [], []
        for pictures, restorer, y, noise in map(batch.part, _runs(batch.reaches, batch.at_once)):
            levels = restorer.measure(y, noise, self.data_range)
            job.add_levels(pictures, levels)  # which refuses NaN before any iteration
            pieces += [(pictures, levels, tile, list[Tensor]()) for tile in restorer.tiles]
            iterates += [restorer.iterate(y, levels, tile) for tile in restorer.tiles]
        for states in zip(*iterates, strict=True):
            job = Collector(batch.images, self.dtype, batch.device)
            for (pictures, levels, tile, residuals), (x, residual) in zip(pieces, states, strict=True):
                residuals.append(residual)
                job.add_levels(pictures, levels)
                job.add_tile(pictures, levels, tile, x, torch.stack(residuals))
            callback(result := Result(*job.finish(), None))
        return result

    def _restorer(self, owners: Tensor, y: Tensor) -> Restorer:
        size = (y.shape[2], y.shape[3])
        # One for each stream, since nothing orders what it makes on one against its use on another.
        key = (tuple(map(tuple, owners.tolist())), size, y.device, y.is_cuda and torch.cuda.current_stream(y.device))
        restorer = self._restorers.get(key)
        if restorer is None:
            psf = self.psf.flatten(0, 1)[owners].to(y.device)
            restorer = Restorer(psf, size, self.boundary == "circular", self.method, self.precision)
            self._restorers = dict([*self._restorers.items(), (key, restorer)][-RESTORERS_KEPT:])
        return restorer


class _Batch:
    """One call's pictures, with the PSF and the noise level of each."""

    def __init__(self, deblurrer: Deblurrer, images: Images) -> None:
        planes, psf, noise = images.planes(images.tensor), deblurrer.psf, deblurrer.noise
        check_fit(psf, planes.shape)
        self._deblurrer, self.images, self._y = deblurrer, images, images.pictures(planes)
        self.device = deblurrer.device or (planes.device if planes.is_cuda else torch.device("cpu"))
        self._noise = None if noise is None else options.noise_per_picture(noise, images)
        self._shared = psf.shape[0] == 1 and (images.colour or psf.shape[1] == 1)
        # For each picture, which of the PSFs' planes are its own.
        owners = torch.arange(psf.shape[0] * psf.shape[1], device="cpu").view(psf.shape[:2])
        self._owners = images.pictures(owners.expand(planes.shape[0], -1 if images.colour else planes.shape[1]))
        self.at_once = max(1, PIXELS_AT_ONCE[self.device.type] // math.prod(planes.shape[2:]))
        # The canvas follows the PSF's reach, so only pictures that agree on it may share one.
        self.reaches: Sequence[object] = (
            [None] * len(self._y) if self._shared else [reach(psf.flatten(0, 1)[own]) for own in self._owners]
        )

    def part(self, pictures: slice) -> _Part:
        y = self._y[pictures].to(self.device)
        if y.is_cuda and not y.dtype.is_signed:  # torch cannot index most unsigned types there
            y = y.to(exact_type(y))
        noise = None if self._noise is None else self._noise[pictures].to(self.device, non_blocking=True)
        restorer = self._deblurrer._restorer(self._owners[:1] if self._shared else self._owners[pictures], y)
        return _Part(pictures, restorer, y, noise)


def deblur(
    image: Any,
    psf: Any,
    *,
    noise: Any = None,
    method: str | methods.Method = "fast",
    boundary: str = "unknown",
    channel_axis: ChannelAxis = "auto",
    data_range: tuple[float, float] | None = None,
    dtype: Any = None,
    precision: str = "auto",
    device: str | torch.device | None = None,
) -> Any:
    """Undo a known blur. The result has the input's kind, device, shape and units.

    Args:
        image: NumPy, CuPy or Dask, as HW, HWC, NHW or NHWC; or torch, as HW, CHW or NCHW.
        psf: (h, w), (C, h, w) or (N, 1 or C, h, w), centred at `size // 2`. It is scaled to sum to one.
        noise: a standard deviation in the image's units, or one for each image. By default it is estimated.
        method: a name, or an instance from `bpnp_cuda.methods`.
        boundary: `"unknown"` if the scene goes on past the frame, as with a camera, or `"circular"`.
        channel_axis: where the channels are. With `None`, or other than three of them, planes are independent.
        data_range: `(low, high)` fixes the scale, which is otherwise measured on each image.
        dtype: of the result. By default floats and uint8 keep their type, and other integers give float32.
        precision: `"float32"`, `"reduced"` to allow 16-bit arithmetic, or `"auto"` to allow it where it costs nothing.
        device: where to compute; by default, where the image is.
    """
    return Deblurrer(
        psf,
        noise=noise,
        method=method,
        boundary=boundary,
        channel_axis=channel_axis,
        data_range=data_range,
        dtype=dtype,
        precision=precision,
        device=device,
    )(image)
