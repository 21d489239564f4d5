"""Named recipes: a solver, a denoiser and their defaults. A name stands for its method at its defaults."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, runtime_checkable

import torch
import torch.nn.functional as F
from torch import Tensor

from bpnp_cuda.arrays import as_tensor
from bpnp_cuda.denoisers.model_file import SHIPPED, Model, load_model
from bpnp_cuda.solvers.annealed import CORRECTIONS, anneal, annealed_back_projection, turn_of_step
from bpnp_cuda.solvers.protocols import DataTerm, Denoiser, Iterates


class Problem(NamedTuple):
    """Images scaled to about [0, 1], with one or three channels."""

    data: DataTerm
    first_guess: Tensor
    noise: Tensor  # (N,), above zero
    precision: str  # "auto", "float32" or "reduced"


@runtime_checkable
class Method(Protocol):
    def iterate(self, problem: Problem) -> Iterates: ...


@runtime_checkable
class Replayable(Protocol):
    """A method that may be captured as a CUDA graph."""

    def fixed_model(self, x: Tensor, precision: str) -> Model | None:
        """All that its kernels read besides the problem, for images like x. None if calls may differ."""


@functools.lru_cache(maxsize=8)
def _model(path: Path, modified: int, device: torch.device, precision: str) -> Model:
    model = load_model(path, precision)
    with torch.inference_mode(False):
        return Model(model.network.to(device), model.corrections.to(device), model.channels)


def _checked(denoiser: Denoiser, x: Tensor, sigma: Tensor) -> Tensor:
    """What a user's denoiser returns, as a tensor like x."""
    result = as_tensor(denoiser(x, sigma), "the denoiser's result").to(x)
    if result.shape != x.shape:
        raise ValueError(f"denoiser returned shape {tuple(result.shape)}; it must keep its input's, {tuple(x.shape)}")
    return result


@dataclass(frozen=True)
class Fast:
    """Eight back-projection steps with a small network that was trained through them.

    Args:
        iterations: the trained schedule is stretched to this many steps.
        model: a file from `bpnp train`, in place of the shipped one.
        denoiser: any `(x, sigma) -> x` on images in about [0, 1]. It runs on DPIR's schedule, in place of the network.
    """

    iterations: int = 8
    model: str | os.PathLike[str] | None = None
    denoiser: Denoiser | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.iterations, int) or self.iterations < 2:
            raise ValueError(f"iterations is {self.iterations!r}; pass a whole number, 2 or more")
        if self.model is not None and self.denoiser is not None:
            raise ValueError("model and denoiser are both given; pass one of them")

    def fixed_model(self, x: Tensor, precision: str) -> Model | None:
        return self._model_for(x, precision) if self.denoiser is None else None

    def _model_for(self, x: Tensor, precision: str) -> Model:
        path = SHIPPED[x.shape[1]] if self.model is None else Path(self.model).resolve()
        model = _model(path, path.stat().st_mtime_ns, x.device, "float32" if precision == "float32" else "reduced")
        if model.channels != x.shape[1]:
            raise ValueError(
                f"model {str(path)!r} is for {model.channels} channel(s) and the image has {x.shape[1]}; "
                f"train one with --channels {x.shape[1]}"
            )
        return model

    def iterate(self, problem: Problem) -> Iterates:
        x = problem.first_guess
        if self.denoiser is not None:
            denoisers = [functools.partial(_checked, self.denoiser)] * self.iterations
            corrections = x.new_zeros(self.iterations, CORRECTIONS)
        else:
            network, corrections, _ = self._model_for(x, problem.precision)
            denoisers = [functools.partial(network, turn=turn_of_step(step)) for step in range(self.iterations)]
            corrections = F.interpolate(corrections.T[None], self.iterations, mode="linear", align_corners=True)[0].T
        return annealed_back_projection(problem.data, denoisers, x, anneal(problem.noise, corrections))


METHODS: dict[str, type[Method]] = {"fast": Fast}


def resolve(method: str | Method) -> Method:
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]()
    if isinstance(method, type) or not isinstance(method, Method):
        raise ValueError(
            f"method {method!r} is unknown; use one of {', '.join(METHODS)}, or an instance from bpnp_cuda.methods"
        )
    return method
