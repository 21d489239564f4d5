"""All that a solver knows of the blur and of the prior."""

from collections.abc import Iterator
from typing import Protocol

from torch import Tensor


class DataTerm(Protocol):
    """An operator H together with an observation y."""

    def step(self, x: Tensor, epsilon: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
        """`x - η·Hᵀ(HHᵀ + εI)⁻¹(Hx - y)`, and `‖Hx - y‖₂` per image. ε and η are (N,)."""


class Denoiser(Protocol):
    def __call__(self, x: Tensor, sigma: Tensor, /) -> Tensor:
        """x (N, C, H, W) without white noise of deviation sigma (N,)."""


Iterates = Iterator[tuple[Tensor, Tensor]]
"""After each iteration: the estimate, and the residual that its data step saw."""
