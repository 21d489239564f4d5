"""Compares each native kernel with its twin on a small input, so that untried hardware cannot give wrong answers.

The twins run in float64 on the processor, out of reach of TF32 and of the device's libraries.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from bpnp_cuda.ops import backproject_twin, conv_stack, conv_stack_twin, nlm_twin
from bpnp_cuda.ops import nlm as nlm  # registers its ops
from bpnp_cuda.ops.backproject import Spectrum
from bpnp_cuda.ops.conv_stack_twin import Layer, Wiring

# A GPU gets the batch this many times over, so that each of its blocks has several tiles to work through.
GPU_COPIES = 64
# Of the largest value.
TOLERANCES = {"float32": 1e-4, "tf32": 5e-3, "reduced": 5e-3}


class Outcome(NamedTuple):
    case: str
    error: float
    tolerance: float
    failure: str = ""  # the exception, if the kernel did not run

    @property
    def passed(self) -> bool:
        return self.error <= self.tolerance

    def __str__(self) -> str:
        return f"{self.case}: " + (self.failure or f"error {self.error:.1e}, limit {self.tolerance:.0e}")


class _Bench:
    """Makes inputs, without touching torch's random state, and judges outputs."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._copies = device, GPU_COPIES if device.type == "cuda" else 1
        generator = torch.Generator().manual_seed(0)
        self.random = functools.partial(torch.rand, generator=generator, dtype=torch.float64, device="cpu")

    def shared(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, torch.float32)

    def batch(self, tensor: Tensor) -> Tensor:
        return torch.cat([self.shared(tensor)] * self._copies)

    def judge(self, case: str, ours: Tensor, expected: Tensor, arithmetic: str = "float32") -> Outcome:
        difference = ours.unflatten(0, (self._copies, -1)) - self.shared(expected)
        return Outcome(case, float(difference.abs().max()) / float(expected.abs().max()), TOLERANCES[arithmetic])


def _backproject(bench: _Bench) -> Iterator[Outcome]:
    # Each radix in each direction; then a size that GPUs leave to torch.fft.
    for size in ((120, 48), (24, 160), (10, 60), (7, 11)):
        x, y, psf = bench.random(2, 2, *size), bench.random(2, 2, *size), bench.random(1, 2, *size) ** 64
        epsilon, eta, name = 0.5 + bench.random(2), 0.5 + bench.random(2), "{}×{}".format(*size)
        transfer = backproject_twin.spectrum(psf)
        expected = backproject_twin.back_project(x, transfer, backproject_twin.spectrum(y), epsilon, eta)
        filtered = backproject_twin.apply_filter(x, transfer, epsilon, -1, -1)
        x, y, epsilon, eta = map(bench.batch, (x, y, epsilon, eta))
        transfer, observed = (Spectrum(planes).form(x, native=True) for planes in (bench.shared(psf), y))
        ours = torch.ops.bpnp.back_project(x, transfer, observed, epsilon, eta)
        yield bench.judge(f"step {name}", ours[0], expected[0])
        yield bench.judge(f"residual {name}", ours[1], expected[1])
        yield bench.judge(f"filter {name}", torch.ops.bpnp.apply_filter(x, transfer, epsilon, -1, -1), filtered)


def _conv_stack(bench: _Bench) -> Iterator[Outcome]:
    layers = [
        Layer((bench.random(b, a, 3, 3) - 0.5) / math.sqrt(a), bench.random(b) - 0.5, 0.1, 1 + bench.random(b))
        for a, b in itertools.pairwise((12, 64, 64, 12))
    ]
    layers[1] = layers[1]._replace(shortcut=1)
    on_device = [Layer._make(bench.shared(f) if isinstance(f, Tensor) else f for f in layer) for layer in layers]
    wiring = Wiring(skip=-1, shuffle=2, replicate=True, turn=5)
    x = bench.random(1, 3, 35, 67)
    # The last level takes half precision past its range.
    for case, arithmetic, level in [*((name, name, 0.5) for name in TOLERANCES), ("overflow", "reduced", 1e-6)]:
        levels = x.new_full((1,), level)
        ours = conv_stack.launch(bench.batch(x), on_device, wiring, bench.batch(levels), arithmetic)
        yield bench.judge(case, ours, conv_stack_twin.conv_stack(x, layers, wiring, levels), arithmetic)


def _nlm(bench: _Bench) -> Iterator[Outcome]:
    # With this h no pair comes near the cutoff, where rounding would decide.
    h = 0.5 + 0.1 * bench.random(2)
    for channels, fast in itertools.product((1, 3), (True, False)):
        x, mode = bench.random(2, channels, 10, 33), "fast" if fast else "slow"
        ours = torch.ops.bpnp.nlm(bench.batch(x), bench.batch(h), bench.batch(h / 4), 5, 2, fast, 1.0, False)
        yield bench.judge(f"{mode}, {channels} channel(s)", ours, nlm_twin.nlm(x, h, h / 4, 5, 2, fast))
    guide = bench.random(2, 1, 10, 33)
    ours = torch.ops.bpnp.guided_nlm(bench.batch(x), bench.batch(guide), bench.batch(h), 3, 2)
    yield bench.judge("guided", ours, nlm_twin.guided_nlm(x, guide, h, 3, 2))


CHECKS: dict[str, Callable[[_Bench], Iterator[Outcome]]] = {
    "backproject": _backproject,
    "conv_stack": _conv_stack,
    "nlm": _nlm,
}


def check(kernel: str, device: torch.device) -> list[Outcome]:
    """Runs one of CHECKS on the core that serves `device`. A kernel that cannot be launched fails."""
    outcomes: list[Outcome] = []
    try:
        with torch.no_grad():
            outcomes.extend(CHECKS[kernel](_Bench(device)))
    except RuntimeError as error:
        if not str(error).startswith("CUDA could not run") or "out of memory" in str(error):  # no fault of the kernel's
            raise
        outcomes.append(Outcome("launch", math.inf, 0, str(error)))
    return outcomes
