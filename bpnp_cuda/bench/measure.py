"""Times a case: ours and each peer in turn, over several rounds, so that a noisy machine treats all alike."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from bpnp_cuda.ops.native import backend

ROUNDS = 7
SETTLE = 0.03  # seconds for the last contender's threads to stop spinning

Run = Callable[[], Any]
Shape = tuple[int, int, int, int]


@dataclass(frozen=True)
class Case:
    ours: Run  # returns an array
    peers: Mapping[str, Callable[[], Run]]  # each sets a peer up, or raises ImportError
    work: float  # in billions, or in millions for pixels
    unit: str  # of work per second
    twin: Run | None = None  # by default `ours`; it runs on the torch back end


@dataclass(frozen=True)
class Row:
    kernel: str
    shape: Shape
    milliseconds: float
    rate: float
    unit: str
    error: float  # the largest difference from the twin
    peer_milliseconds: dict[str, float]
    ratios: dict[str, float]  # a peer's time over ours: the median over the rounds


def time_in_turn(runs: Mapping[str, Run], seconds: float) -> dict[str, list[float]]:
    """For each run, its median seconds in each round. Each gets about `seconds` in all, after a warm-up."""
    for run in runs.values():
        run()
    rounds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(SETTLE)
            times: list[float] = []
            end = time.perf_counter() + seconds / ROUNDS
            while (start := time.perf_counter()) < end or not times:
                run()
                times.append(time.perf_counter() - start)
            rounds[name].append(statistics.median(times))
    return rounds


@torch.no_grad()
def measure(kernel: str, shape: Shape, case: Case, seconds: float) -> Row:
    runs = {"ours": case.ours}
    for name, set_up in case.peers.items():
        try:
            runs[name] = set_up()
        except ImportError:
            continue
    with backend("torch"):
        expected = torch.as_tensor((case.twin or case.ours)())
    error = (torch.as_tensor(case.ours()) - expected).abs().max().item()
    del expected

    rounds = time_in_turn(runs, seconds)
    ours = rounds.pop("ours")
    return Row(
        kernel,
        shape,
        1e3 * statistics.median(ours),
        case.work / statistics.median(ours),
        case.unit,
        error,
        {name: 1e3 * statistics.median(times) for name, times in rounds.items()},
        {name: statistics.median(a / b for a, b in zip(times, ours, strict=True)) for name, times in rounds.items()},
    )
