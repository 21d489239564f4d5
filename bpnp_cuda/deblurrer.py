"""The front door: checks the arguments, brings pictures to the solvers' scale, and brings the results back."""

from dataclasses import dataclass
from typing import Any

import torch

from bpnp_cuda import methods
from bpnp_cuda.arrays import Images, as_torch_dtype, convert
from bpnp_cuda.levels import least_spill, robust_range, without_hot_pixels
from bpnp_cuda.noise import estimate_noise
from bpnp_cuda.operators.circular import CircularBlur
from bpnp_cuda.operators.psf_checks import check_fit, psf_planes
from bpnp_cuda.operators.unseen_border import UnseenBorderBlur

BOUNDARIES = {"unknown": UnseenBorderBlur, "circular": CircularBlur}
LEAST_NOISE = 1e-3


@dataclass(frozen=True)
class Result:
    image: Any
    noise: Any
    residuals: Any
    iterations: int
    converged: bool | None


class Deblurrer:
    def __init__(
        self,
        psf,
        *,
        noise=None,
        method="fast",
        boundary="unknown",
        channel_axis="auto",
        data_range=None,
        dtype=None,
        precision="auto",
        device=None,
    ):
        psf = psf_planes(psf).detach()
        self.psf = (psf / psf.sum((2, 3), keepdim=True)).float()
        self.noise, self.method, self.boundary, self.channel_axis, self.data_range, self.precision = (
            noise,
            methods.resolve(method),
            boundary,
            channel_axis,
            data_range,
            precision,
        )
        self.dtype = None if dtype is None else as_torch_dtype(dtype)

    def __call__(self, image):
        return self.solve(image).image

    @torch.no_grad()
    def solve(self, image, callback=None):
        images = Images.read(image, self.channel_axis)
        y = images.planes(images.tensor).float()
        shape = y.shape
        check_fit(self.psf, shape)
        psf = self.psf
        if not images.colour:
            y = y.flatten(0, 1)[:, None]
            psf = psf.expand(*shape[:2], -1, -1).flatten(0, 1)[:, None]
        low, high = (t.float().view(-1, 1, 1, 1) for t in robust_range(y))
        span = high - low
        y = ((y - low) / span.clamp_min(1e-30)).contiguous()
        noise = (estimate_noise(y, psf) if self.noise is None else self.noise / span.clamp_min(1e-30).flatten()).clamp(
            LEAST_NOISE, 100
        )
        y = without_hot_pixels(y, least_spill(psf), noise)
        blur = BOUNDARIES[self.boundary](psf, y.shape[2:])
        data = blur.observe(y)
        residuals = []
        for x, residual in self.method.iterate(methods.Problem(data, data.first_guess(), noise, self.precision)):
            residuals.append(residual * span.flatten())
        out = images.new_output(self.dtype)
        images.planes(out).copy_(convert(blur.crop(x) * span + low, out.dtype).reshape(shape))
        return Result(
            images.export(out),
            images.export((noise * span.flatten()).view(images.batch_shape)),
            images.export(torch.stack(residuals).view(-1, *images.batch_shape)),
            len(residuals),
            None,
        )


def deblur(image, psf, **options):
    return Deblurrer(psf, **options)(image)
