"""One random batch and its loss, for each of the two stages."""

import numpy as np
import torch
from torch import Tensor

from bpnp_cuda.operators.circular import CircularBlur
from bpnp_cuda.ops.conv_stack_twin import Layer, conv_stack
from bpnp_cuda.solvers.annealed import TRAINED_NOISE, anneal, annealed_back_projection, turn_of_step
from bpnp_cuda.solvers.protocols import Denoiser
from bpnp_cuda.training.blurs import random_psf
from bpnp_cuda.training.network import WIRING
from bpnp_cuda.training.scenes import LARGEST_CROP, Scenes


def _denoiser(layers: list[Layer], turn: int = 0) -> Denoiser:
    return lambda x, sigma: conv_stack(x, layers, WIRING._replace(turn=turn), sigma)


def _noisy(x: Tensor, low: float, high: float, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """x with white noise, and its deviations: log-uniform, one from each equal part of the range."""
    position = (rng.permutation(len(x)) + rng.random(len(x))) / len(x)
    sigma = torch.from_numpy(low * (high / low) ** position).to(x)
    return x + sigma.view(-1, 1, 1, 1) * torch.from_numpy(rng.standard_normal(x.shape, np.float32)).to(x), sigma


def _log_error(estimate: Tensor, sharp: Tensor) -> Tensor:
    """Minus the mean PSNR, but for a factor. The floor keeps flat crops from taking over."""
    return ((estimate - sharp).square().mean((1, 2, 3)) + 3e-5).log().mean()


def denoising_loss(layers: list[Layer], scenes: Scenes, rng: np.random.Generator, batch: int) -> Tensor:
    sharp = scenes.crops(rng, 16 * batch, 48).to(layers[0].weight.device)
    return _log_error(_denoiser(layers)(*_noisy(sharp, 2 / 255, 55 / 255, rng)), sharp)


def deblurring_loss(
    layers: list[Layer], corrections: Tensor, scenes: Scenes, rng: np.random.Generator, batch: int
) -> Tensor:
    """The error after the whole iteration. Some crops are larger, so that the network cannot lean on its padding."""
    count, size = (2 * batch, LARGEST_CROP) if rng.random() < 0.25 else (4 * batch, 64)
    sharp = scenes.crops(rng, count, size).to(corrections.device)
    psf = torch.from_numpy(np.stack([random_psf(rng) for _ in sharp]))[:, None].to(sharp)
    blur = CircularBlur(psf, (size, size))
    y, noise = _noisy(blur.forward(sharp), *TRAINED_NOISE, rng)
    denoisers = [_denoiser(layers, turn_of_step(step)) for step in range(len(corrections))]
    *_, (estimate, _) = annealed_back_projection(blur.observe(y), denoisers, y, anneal(noise, corrections))
    return _log_error(estimate, sharp)
