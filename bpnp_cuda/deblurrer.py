"""The front door: checks the arguments, and takes a batch through the restorer a few pictures or a tile at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from bpnp_cuda import methods, options
from bpnp_cuda.arrays import ChannelAxis, Images, as_torch_dtype, convert, is_lazy
from bpnp_cuda.levels import exact_type
from bpnp_cuda.operators.psf_checks import check_fit
from bpnp_cuda.operators.unseen_border import reach
from bpnp_cuda.restorer import Levels, Restorer
from bpnp_cuda.tiles import Tile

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


class _Piece(NamedTuple):
    """A run of pictures, or a tile of one, on its way through the iterations."""

    pictures: slice
    levels: Levels
    tile: Tile
    iterates: Iterator[tuple[Tensor, Tensor]]


def _runs(keys: Sequence[object], longest: int) -> Iterator[slice]:
    """Cuts a sequence into runs of equal keys, none longer than `longest`."""
    first = 0
    for index in range(1, len(keys) + 1):
        if index == len(keys) or keys[index] != keys[first] or index - first == longest:
            yield slice(first, index)
            first = index


class Deblurrer:
    """`deblur` for one PSF and many calls. It keeps spectra between them, pickles, and can be shared by threads."""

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
        images = Images.read(image, self.channel_axis)
        pieces = self._pieces(images)
        residuals: dict[int, Tensor] = {}
        if callback is None:
            job = _Collector(images, self.dtype, residuals)
            for piece in pieces:
                for iteration, (x, residual) in enumerate(piece.iterates):  # noqa: B007
                    job.add_residual(piece, iteration, residual)
                job.add_image(piece, x)
            return job.result()

        started = list(pieces)
        for iteration, states in enumerate(zip(*(piece.iterates for piece in started), strict=True)):
            job = _Collector(images, self.dtype, residuals)
            for piece, (x, residual) in zip(started, states, strict=True):
                job.add_residual(piece, iteration, residual)
                job.add_image(piece, x)
            callback(result := job.result())
        return result

    def _pieces(self, images: Images) -> Iterator[_Piece]:
        planes = images.planes(images.tensor)
        check_fit(self.psf, planes.shape)
        device = self.device or (planes.device if planes.is_cuda else torch.device("cpu"))
        y = images.pictures(planes)
        noise = None if self.noise is None else options.noise_per_picture(self.noise, images).to(device)
        shared = self.psf.shape[0] == 1 and (images.colour or self.psf.shape[1] == 1)
        # For each picture, which of the PSFs' planes are its own.
        owners = torch.arange(self.psf.shape[0] * self.psf.shape[1]).view(self.psf.shape[:2])
        owners = images.pictures(owners.expand(planes.shape[0], -1 if images.colour else planes.shape[1]))

        at_once = max(1, PIXELS_AT_ONCE[device.type] // math.prod(y.shape[2:]))
        # The canvas follows the PSF's reach, so only pictures that agree on it may share one.
        reaches = [None] * len(y) if shared else [reach(self.psf.flatten(0, 1)[own]) for own in owners]
        for pictures in _runs(reaches, at_once):
            part = y[pictures].to(device)
            restorer = self._restorer(owners[:1] if shared else owners[pictures], part)
            levels = restorer.measure(part, None if noise is None else noise[pictures], self.data_range)
            if not levels.finite.all():
                count = sum(int((~picture.isfinite()).sum()) for picture in y)
                raise ValueError(f"image has {count} NaN or infinite pixels; fill them in first, from their neighbours")
            for tile in restorer.tiles:
                yield _Piece(pictures, levels, tile, restorer.iterate(part, levels, tile))

    def _restorer(self, owners: Tensor, y: Tensor) -> Restorer:
        size = (y.shape[2], y.shape[3])
        key = (tuple(map(tuple, owners.tolist())), size, y.device)
        restorer = self._restorers.get(key)
        if restorer is None:
            psf = self.psf.flatten(0, 1)[owners].to(y.device)
            restorer = Restorer(psf, size, self.boundary == "circular", self.method, self.precision)
            self._restorers = dict([*self._restorers.items(), (key, restorer)][-RESTORERS_KEPT:])
        return restorer


class _Collector:
    """Puts the pieces of a result together, in the user's units and type."""

    def __init__(self, images: Images, dtype: torch.dtype | None, residuals: dict[int, Tensor]) -> None:
        self._images, self._residuals = images, residuals
        self._output = images.new_output(dtype)
        self._pictures = images.pictures(images.planes(self._output))
        self._noise = self._output.new_zeros(len(self._pictures), dtype=torch.float64)

    def add_residual(self, piece: _Piece, iteration: int, residual: Tensor) -> None:
        if iteration not in self._residuals:
            self._residuals[iteration] = torch.zeros_like(self._noise)
        total = self._residuals[iteration][piece.pictures]
        torch.hypot(total, (residual * piece.levels.span).to(total.device), out=total)

    def add_image(self, piece: _Piece, x: Tensor) -> None:
        dtype = self._output.dtype
        x = piece.levels.restored(x, torch.promote_types(exact_type(self._output), exact_type(self._images.tensor)))
        x = x.to(dtype) if dtype.is_floating_point else x
        if not (x.amin().isfinite() & x.amax().isfinite()):
            raise ValueError(
                f"the deblurred image overflows {dtype}, or the method diverged; "
                "pass a wider dtype, or mask values that stand for missing data"
            )
        piece.tile.kept(self._pictures[piece.pictures]).copy_(convert(x, dtype))
        self._noise[piece.pictures] = piece.levels.noise

    def result(self) -> Result:
        images = self._images
        output = images.finish(self._output, self._pictures)
        residuals = torch.stack(list(self._residuals.values())).view(-1, *images.batch_shape)
        noise = self._noise.view(images.batch_shape)
        return Result(images.export(output), images.export(noise), images.export(residuals), len(residuals), None)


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
