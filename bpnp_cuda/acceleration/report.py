"""Says what an accelerated module fused on one call, and why it left the rest."""

import contextvars
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from bpnp_cuda.acceleration.eligibility import against_layer
from bpnp_cuda.ops.conv_stack_twin import Layer


@dataclass
class Report:
    """Convolutions go by their names in `named_modules()`."""

    fused: list[list[str]] = field(default_factory=list)  # those of each kernel call, in order
    left: dict[str, str] = field(default_factory=dict)  # those that torch ran, with the reason

    def __str__(self) -> str:
        lines = [f"{sum(map(len, self.fused))} convolution(s) fused into {len(self.fused)} kernel call(s)"]
        lines += [f"  fused {len(run)}: {run[0]}" + (f" to {run[-1]}" if run[1:] else "") for run in self.fused]
        lines += [f"  left {name}: {reason}" for name, reason in self.left.items()]
        return "\n".join(lines)


class Listener:
    """Hears what becomes of each convolution. This one does not care."""

    def fused(self, layers: Sequence[Layer]) -> None:
        pass

    def left(self, weight: Tensor, reason: str) -> None:
        pass

    def unwatched(self, reason: str) -> None:
        pass


listener = contextvars.ContextVar("listener", default=Listener())  # noqa: B039 (it has no state)


class _Reporter(Listener):
    def __init__(self, module: nn.Module) -> None:
        self.report = Report()
        self.unseen = "no accelerated forward passed it to torch's conv2d, or its result was not used"
        tensors = (*module.named_parameters(), *module.named_buffers())
        self._names = {id(tensor): name.removesuffix(".weight") for name, tensor in tensors}

    def name(self, weight: Tensor) -> str:
        return self._names.get(id(weight)) or f"(a computed weight of shape {tuple(weight.shape)})"

    def fused(self, layers: Sequence[Layer]) -> None:
        self.report.fused.append([self.name(layer.weight) for layer in layers])

    def left(self, weight: Tensor, reason: str) -> None:
        self.report.left[self.name(weight)] = reason

    def unwatched(self, reason: str) -> None:
        self.unseen = reason


def explain(module: nn.Module, *args: Any, **kwargs: Any) -> Report:
    """Calls an accelerated module once with these arguments, without gradients, and reports on its convolutions."""
    reporter = _Reporter(module)
    token = listener.set(reporter)
    try:
        with torch.no_grad():
            module(*args, **kwargs)
    finally:
        listener.reset(token)
    report = reporter.report
    fused = {name for run in report.fused for name in run}
    for part in module.modules():
        weight = part._parameters.get("weight") if isinstance(part, nn.modules.conv._ConvNd) else None
        if weight is not None and reporter.name(weight) not in fused:
            report.left.setdefault(reporter.name(weight), against_layer(part) or reporter.unseen)
    return report
