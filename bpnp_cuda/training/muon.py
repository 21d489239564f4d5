"""The Muon update in float32. Torch's own is bfloat16, ten times slower on processors that emulate it."""

import math

import torch
from torch import Tensor

MOMENTUM = 0.95
WEIGHT_DECAY = 0.02


@torch.no_grad()
def muon_step(weights: Tensor, velocity: Tensor, rate: float) -> None:
    """Update a stack of wide matrices (layers, out, in), and their velocity, in place, from their gradient."""
    gradient = weights.grad
    assert gradient is not None
    velocity.mul_(MOMENTUM).add_(gradient)
    x = gradient + MOMENTUM * velocity
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    for _ in range(5):  # Newton-Schulz, toward the nearest orthogonal matrix
        gram = x @ x.mT
        x = 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
    weights.mul_(1 - WEIGHT_DECAY * rate).sub_(x, alpha=0.2 * rate * math.sqrt(weights.shape[2]))
