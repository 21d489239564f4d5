"""Replays a repeated job as a CUDA graph: a small deblur is hundreds of kernels, each quicker to run than to launch."""

import os
import threading
import warnings
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from bpnp_cuda.ops.native import cores, current_backend, private_stream

MOST_PIXELS = 1 << 22  # past this launches are hidden anyway, and a graph keeps all its workspaces

Job = Callable[..., Sequence[Tensor]]

_one_capture_at_a_time = threading.Lock()


def pays(y: Tensor) -> bool:
    """Whether to capture work on pictures y (N, C, H, W)."""
    return (
        y.is_cuda
        and "cuda" in cores
        and y.numel() <= MOST_PIXELS * y.shape[1]
        and os.environ.get("BPNP_CUDA_GRAPHS") != "0"
        and current_backend() == "native"
        and not torch.are_deterministic_algorithms_enabled()  # some of those wait for the device
    )


def capture(job: Job, inputs: Sequence[Tensor]) -> tuple[Callable[[], None], Sequence[Tensor]]:
    """A function that runs `job` again on what `inputs` then hold, and the tensors that it writes."""
    with _one_capture_at_a_time, torch.cuda.device_of(inputs[0]):
        graph = torch.cuda.CUDAGraph()
        # The outer block restores the stream if the capture fails.
        with (
            torch.cuda.stream(stream := private_stream(inputs[0].device.index)),
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            outputs = job(*inputs)
    return graph.replay, outputs


class Repeated:
    """One job on tensors of fixed shapes and types, always on the same stream. Threads may share it.

    The first run is a plain one, which makes every plan and check. The second is captured.
    """

    def __init__(self, keep_alive: object) -> None:
        self._keep_alive = keep_alive  # the graph holds only its addresses
        self._lock = threading.Lock()
        self._warm = self._failed = False
        self._replay: Callable[[], None] | None = None

    def __call__(self, job: Job, *inputs: Tensor) -> Sequence[Tensor]:
        with self._lock:
            if self._warm and not (self._replay or self._failed):
                self._capture(job, inputs)
            if self._replay:
                for fixed, given in zip(self._inputs, inputs, strict=True):
                    fixed.copy_(given)
                self._replay()
                return [output.clone() for output in self._outputs]
        outputs = job(*inputs)
        self._warm = True
        return outputs

    def _capture(self, job: Job, inputs: Sequence[Tensor]) -> None:
        with torch.inference_mode(False), torch.no_grad():  # or a call outside inference mode could not fill them
            self._inputs = [tensor.clone() for tensor in inputs]
            try:
                self._replay, self._outputs = capture(job, self._inputs)
            except RuntimeError as error:
                self._failed, self._inputs = True, []
                if not isinstance(error, torch.OutOfMemoryError):
                    message = (
                        f"bpnp_cuda is launching its kernels one by one, because graph capture failed ({error}); "
                        "if torch misbehaves after this, run again with BPNP_CUDA_GRAPHS=0"
                    )
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
