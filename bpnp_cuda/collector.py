"""Puts the pieces of a deblur together, in the user's units and type, and checks them with one wait for a GPU."""

from typing import Any

import torch
from torch import Tensor

from bpnp_cuda.arrays import Images, convert
from bpnp_cuda.levels import exact_type
from bpnp_cuda.restorer import Levels
from bpnp_cuda.tiles import Tile


class Collector:
    """For `images` that are solved on `device`. A piece is a tile of a run of pictures."""

    def __init__(self, images: Images, dtype: torch.dtype | None, device: torch.device) -> None:
        self._images = images
        self._output = images.new_output(dtype)
        self._pictures = images.pictures(images.planes(self._output))
        self._noise = torch.zeros(len(self._pictures), dtype=torch.float64, device=device)
        self._residuals = self._noise.new_zeros(0, len(self._pictures))
        self._finite = torch.ones((), dtype=torch.bool, device=device)

    def add_levels(self, pictures: slice, levels: Levels) -> None:
        self._noise[pictures] = levels.noise
        self._require(levels.finite.all())

    def add_tile(self, pictures: slice, levels: Levels, tile: Tile, x: Tensor, residuals: Tensor) -> None:
        """x and its residuals (iterations, N) are on the solvers' scale."""
        if missing := max(0, len(residuals) - len(self._residuals)):
            self._residuals = torch.cat([self._residuals, self._noise.new_zeros(missing, len(self._noise))])
        total = self._residuals[: len(residuals), pictures]
        total.hypot_(residuals * levels.span)
        dtype = self._output.dtype
        x = levels.restored(x, torch.promote_types(exact_type(self._output), exact_type(self._images.tensor)))
        x = x.to(dtype) if dtype.is_floating_point else x
        self._require(x.amin().isfinite() & x.amax().isfinite())
        tile.kept(self._pictures[pictures]).copy_(convert(x, dtype))

    def forget(self, pictures: slice) -> None:
        """Before these pictures are added again."""
        self._residuals[:, pictures] = 0

    def finish(self) -> tuple[Any, Any, Any, int]:
        """The image, the noise, the residuals and their count."""
        self._check()
        images = self._images
        output = images.finish(self._output, self._pictures)
        noise, residuals = self._noise.view(images.batch_shape), self._residuals.view(-1, *images.batch_shape)
        return images.export(output), images.export(noise), images.export(residuals), len(residuals)

    def _require(self, finite: Tensor) -> None:
        self._finite &= finite
        if finite.is_cpu:  # there a look costs nothing
            self._check()

    def _check(self) -> None:
        if self._finite:
            return
        planes = self._images.planes(self._images.tensor)
        if count := sum(int((~image.isfinite()).sum()) for image in planes):
            raise ValueError(f"image has {count} NaN or infinite pixels; fill them in first, from their neighbours")
        raise ValueError(
            f"the deblurred image overflows {self._output.dtype}, or the method diverged; "
            "pass a wider dtype, or mask values that stand for missing data"
        )
