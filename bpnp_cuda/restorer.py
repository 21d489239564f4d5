"""Restores a few pictures of one size: measures them, scales them and runs a method on each tile."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bpnp_cuda import graphs
from bpnp_cuda.hot_pixels import least_spill, without_hot_pixels
from bpnp_cuda.levels import exact_type, extremes, robust_range, widened_if_sparse
from bpnp_cuda.methods import Method, Problem, Replayable
from bpnp_cuda.noise import LEAST_WINDOW_SIDE, UnexplainedPower, sample_patches, white_noise
from bpnp_cuda.operators.circular import CircularBlur
from bpnp_cuda.operators.unseen_border import UnseenBorderBlur, reach
from bpnp_cuda.ops.conv_stack import tf32_is_allowed
from bpnp_cuda.tiles import Tile, cut

# The noise that the solvers are told, as a share of the range. Below the first, float32 rounding is amplified.
LEAST_NOISE, MOST_NOISE = 5e-4, 1e3
GRAPHS_KEPT = 2


class Levels(NamedTuple):
    """Of whole pictures, in their own units. Each is (N,) float64."""

    black: Tensor
    span: Tensor  # zero for a flat picture
    noise: Tensor
    finite: Tensor  # bool

    def normalised(self, y: Tensor) -> Tensor:
        """A float32 copy of y (N, ...), with black at zero and a range of one."""
        black, span = self._like(y, exact_type(y))
        return (y.to(black.dtype) - black).div_(torch.where(span > 0, span, 1)).float().contiguous()

    def restored(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        black, span = self._like(x, dtype)
        return torch.addcmul(black, x.to(dtype), span)

    def _like(self, y: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        shape = (-1, *[1] * (y.ndim - 1))
        return self.black.to(dtype).view(shape), self.span.to(dtype).view(shape)


class Restorer:
    """For PSFs (N or 1, C or 1, h, w) and pictures of `size`. It keeps the tiles and their transfer functions."""

    def __init__(self, psf: Tensor, size: tuple[int, int], circular: bool, method: Method, precision: str) -> None:
        self._psf, self._size, self._method, self._precision = psf, size, method, precision
        self._spill = least_spill(psf).float()
        self.tiles = cut(*size, reach(psf), circular, psf.shape[2:])
        kind = CircularBlur if circular and len(self.tiles) == 1 else UnseenBorderBlur
        self._blurs = {size: kind(psf, size) for size in {tile.size for tile in self.tiles}}
        self._graphs: dict[object, graphs.Repeated] = {}

    @functools.cached_property
    def _unexplained(self) -> UnexplainedPower:
        return UnexplainedPower(self._psf, self._size)

    def measure(self, y: Tensor, noise: Tensor | None, data_range: tuple[float, float] | None) -> Levels:
        """The levels of y (N, C, H, W), of any real type. `noise` (N,) and `data_range` are used where given."""
        bounds = extremes(y)
        if data_range is None:
            black, span = robust_range(y, bounds)
        else:
            low, high = (torch.full_like(bounds.least, bound) for bound in data_range)
            black, span = low, high - low
        levels = Levels(black, span, span, bounds.least.isfinite() & bounds.greatest.isfinite())
        if noise is None:
            noise = self._estimate_noise(y, levels) * span
        return levels._replace(span=span if data_range else widened_if_sparse(span, noise, bounds), noise=noise)

    def _estimate_noise(self, y: Tensor, levels: Levels) -> Tensor:
        white = white_noise(levels.normalised(sample_patches(y))).clamp_min(LEAST_NOISE)
        if min(self._size) < LEAST_WINDOW_SIDE:
            return white
        windows = levels.normalised(self._unexplained.sample(y))
        spill = self._spill.amin(2, keepdim=True)
        return self._unexplained.noise(without_hot_pixels(windows.flatten(1, 2), spill, white).view_as(windows), white)

    def iterate(self, y: Tensor, levels: Levels, tile: Tile) -> Iterator[tuple[Tensor, Tensor]]:
        """After each iteration, the kept part of a tile of y and its residual, both on the solvers' scale."""
        blur, inner = self._blurs[tile.size], (tile.rows.inner, tile.columns.inner)
        noise = torch.where(levels.span > 0, levels.noise / levels.span, 0).clamp(LEAST_NOISE, MOST_NOISE).float()
        y = without_hot_pixels(levels.normalised(tile.read(y)), self._spill, noise)
        data = blur.observe(y, noise, inner) if isinstance(blur, UnseenBorderBlur) else blur.observe(y)
        del y
        for x, residual in self._method.iterate(Problem(data, data.first_guess(), noise, self._precision)):
            yield blur.crop(x)[(..., *inner)], residual

    def finish(self, y: Tensor, levels: Levels, tile: Tile) -> tuple[Tensor, Tensor]:
        """The last of `iterate`'s pictures, and all of its residuals (iterations, N)."""
        residuals = []
        for x, residual in self.iterate(y, levels, tile):  # noqa: B007
            residuals.append(residual)
        return x, torch.stack(residuals)

    def replay(
        self, y: Tensor, noise: Tensor | None, data_range: tuple[float, float] | None
    ) -> tuple[Levels, Tensor, Tensor] | None:
        """`measure` and `finish` together, from a CUDA graph once the job repeats. None if it does not suit one."""
        if not (len(self.tiles) == 1 and graphs.pays(y) and isinstance(self._method, Replayable)):
            return None
        model = self._method.fixed_model(y, self._precision)
        if model is None:
            return None

        def job(y: Tensor, noise: Tensor | None = None) -> tuple[Tensor, ...]:
            levels = self.measure(y, noise, data_range)
            return *levels, *self.finish(y, levels, self.tiles[0])

        key = (y.shape, y.dtype, noise is None, data_range, model.network, tf32_is_allowed())
        repeated = self._graphs.get(key)
        if repeated is None:
            repeated = graphs.Repeated(keep_alive=model)
            self._graphs = dict([*self._graphs.items(), (key, repeated)][-GRAPHS_KEPT:])
        *levels, x, residuals = repeated(job, y) if noise is None else repeated(job, y, noise)
        return Levels(*levels), x, residuals
