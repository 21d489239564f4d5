"""Times a case: ours and each peer in turn, over several rounds, so that a noisy machine treats all alike."""

import statistics
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from bpnp_cuda.ops.native import backend

ROUNDS = 7
SETTLE = 0.03  # seconds for the last contender's threads to stop spinning
CALLS_QUEUED = 3
FILLER_BYTES = 256 << 20  # more than any GPU's L2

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


def _seconds_on_cpu(run: Run) -> list[float]:
    start = time.perf_counter()
    run()
    return [time.perf_counter() - start]


def _seconds_on_gpu(run: Run) -> list[float]:
    """A few calls on the current device, queued back to back. Each starts with L2 full of something else."""
    filler = torch.empty(FILLER_BYTES, dtype=torch.uint8, device="cuda")
    events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(CALLS_QUEUED)]
    for start, end in events:
        filler.zero_()
        start.record()
        run()
        end.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in events]


def time_in_turn(runs: Mapping[str, Run], seconds: float, on_gpu: bool = False) -> dict[str, list[float]]:
    """For each run, its median seconds in each round. Each gets about `seconds` in all, after a warm-up."""
    clock = _seconds_on_gpu if on_gpu else _seconds_on_cpu
    for run in runs.values():
        clock(run)
    rounds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(ROUNDS):
        for name, run in runs.items():
            time.sleep(SETTLE)
            times: list[float] = []
            end = time.perf_counter() + seconds / ROUNDS
            while time.perf_counter() < end or not times:
                times += clock(run)
            rounds[name].append(statistics.median(times))
    return rounds


@torch.no_grad()
def measure(kernel: str, shape: Shape, case: Case, seconds: float) -> Row:
    runs = {"ours": case.ours}
    for name, set_up in case.peers.items():
        try:
            (run := set_up())()
            runs[name] = run
        except ImportError:
            continue
        except Exception as failure:  # someone else's code, which must not cost the other results
            print(f"leaving out {name}, which failed: {failure!r}", file=sys.stderr)
    with backend("torch"):
        expected = torch.as_tensor((case.twin or case.ours)())
    error = (torch.as_tensor(case.ours()) - expected).abs().max().item()
    on_gpu = expected.is_cuda
    del expected

    rounds = time_in_turn(runs, seconds, on_gpu)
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
