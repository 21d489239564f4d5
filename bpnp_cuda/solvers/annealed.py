"""Back-projection and denoising in turn, the denoiser annealed down to the noise level."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from bpnp_cuda.solvers.protocols import DataTerm, Denoiser, Iterates

FIRST_SIGMA = 49 / 255
TRAINED_NOISE = (0.4 / 255, 40 / 255)
CORRECTIONS = 6


class Schedule(NamedTuple):
    """Each field is (steps, N)."""

    sigma: Tensor
    epsilon: Tensor
    eta: Tensor
    momentum: Tensor


def anneal(noise: Tensor, corrections: Tensor) -> Schedule:
    """The schedule for `noise` (N,), on images whose range is one.

    With `corrections` (steps, 6) at zero it is DPIR's: σ log-spaced down to the noise, ε = 0.23·(noise/σ)².
    Their columns: an offset and a slope in log noise for log σ; the same for log ε; η - 1; the momentum.
    """
    sigma_offset, sigma_slope, epsilon_offset, epsilon_slope, overshoot, momentum = corrections.T[..., None]
    progress = torch.linspace(0, 1, len(corrections), dtype=noise.dtype, device=noise.device)[:, None]
    sigma = noise.clamp_min(FIRST_SIGMA) ** (1 - progress) * noise**progress
    tilt = (noise.clamp(*TRAINED_NOISE) / math.sqrt(math.prod(TRAINED_NOISE))).log() / 2
    return Schedule(
        sigma=sigma * (sigma_offset + sigma_slope * tilt).exp(),
        epsilon=0.23 * (noise / sigma) ** 2 * (epsilon_offset + epsilon_slope * tilt).exp(),
        eta=(1 + overshoot).expand_as(sigma),
        momentum=momentum.expand_as(sigma),
    )


def annealed_back_projection(data: DataTerm, denoisers: Sequence[Denoiser], x: Tensor, schedule: Schedule) -> Iterates:
    """`xₖ₊₁ = Dₖ(step(xₖ + βₖ(xₖ - xₖ₋₁), εₖ, ηₖ), σₖ)`, with β the momentum and one denoiser for each step."""
    previous = x
    for denoise, sigma, epsilon, eta, momentum in zip(denoisers, *schedule, strict=True):
        x, previous = torch.lerp(x, previous, -momentum.view(-1, 1, 1, 1)), x
        x, residual = data.step(x, epsilon, eta)
        x = denoise(x, sigma)
        yield x, residual


def turn_of_step(step: int) -> int:
    """Each step shows the network another flip of the picture, so that its errors do not add up."""
    return 3 * step % 8
