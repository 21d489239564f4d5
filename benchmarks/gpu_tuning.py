"""Times the few candidates for each choice in `Tuning` (csrc/cuda/kernels.h), against the launchers' own."""

import functools
import statistics
import sys
from collections.abc import Callable, Iterator

import torch

import bpnp_cuda as bpnp
from bpnp_cuda.bench.kernels import dncnn, step
from bpnp_cuda.bench.measure import Run, time_in_turn
from bpnp_cuda.denoisers.model_file import SHIPPED, load_model
from bpnp_cuda.ops import native
from bpnp_cuda.ops.cores import CudaCore

Tuning = dict[str, int]

# Small buffers stay in L2 from one kernel to the next, at the price of more launches.
CONV: list[Tuning] = [
    *({"conv_warps": warps, "conv_stages": stages} for warps in (8, 4) for stages in (4, 3, 2)),
    {"buffer_bytes": 32 << 20},
]
FFT: list[Tuning] = [
    *({"fft_lanes": lanes} for lanes in (16, 8, 4)),
    *({"buffer_bytes": megabytes << 20} for megabytes in (32, 16, 8)),
]


def cases(device: torch.device) -> Iterator[tuple[str, Run, list[Tuning]]]:
    for shape in [(64, 3, 512, 512), (64, 3, 540, 540), (8, 3, 1080, 1920)]:
        yield f"the step, {shape}", step.case(shape, device).ours, FFT
    yield "DnCNN-20, (8, 3, 512, 512)", dncnn.case((8, 3, 512, 512), device).ours, CONV
    network: bpnp.DnCNN = load_model(SHIPPED[3], "reduced").network.to(device)
    for shape in [(64, 3, 512, 512), (1, 3, 256, 256)]:
        yield f"the default network, {shape}", functools.partial(network, torch.rand(shape, device=device), 0.05), CONV


def ranked(core: CudaCore, run: Run, candidates: list[Tuning], timer: Callable[..., dict[str, list[float]]]) -> str:
    def tuned(tuning: Tuning) -> None:
        core.tuning = tuning
        try:
            run()
        finally:
            core.tuning = {}

    rounds = timer({str(tuning or "as shipped"): functools.partial(tuned, tuning) for tuning in [{}, *candidates]})
    times = sorted((statistics.median(seconds), name) for name, seconds in rounds.items())
    return "\n".join(f"{1e3 * seconds:10.3f} ms  {name}" for seconds, name in times)


if __name__ == "__main__":
    if not (native.CUDA_CORE and torch.cuda.is_available()):
        sys.exit("this needs a GPU and the CUDA kernels; see `bpnp info`")
    timer = functools.partial(time_in_turn, seconds=0.1, on_gpu=True)
    for title, run, candidates in cases(torch.device("cuda", 0)):
        print(title, ranked(native.CUDA_CORE, run, candidates, timer), sep="\n")
