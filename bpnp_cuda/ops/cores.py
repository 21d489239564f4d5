"""Finds the native modules, and calls their kernels on a processor or on a GPU."""

import importlib
import importlib.util
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch  # before the native modules, so that they share its OpenMP runtime
from torch import Tensor

LEAST_CAPABILITY = (8, 0)


class Core:
    """The kernels of one of the processor's instruction sets."""

    keeps_packed_weights = True
    has_tf32 = False

    def __init__(self, name: str, module: Any, kernels: Any) -> None:
        self.name, self.kernels = name, kernels
        self.module = module  # has the jobs' constructors

    def context(self, like: Tensor) -> Any:
        """The last argument of every kernel."""
        return torch.get_num_threads()

    def run(self, kernel: str, job: Any, like: Tensor) -> None:
        getattr(self.kernels, kernel)(job, self.context(like))

    def has_fft(self, height: int, width: int) -> bool:
        return True

    def is_capturing(self, device: torch.device) -> bool:
        """Whether work is being recorded in a graph, and not done."""
        return False

    def unsupported(self, device: torch.device) -> str:
        """Why no kernel can ever run on this device. Empty if they can."""
        return ""

    def objection(self, kernel: str, device: torch.device) -> str:
        """Why a kernel, or with no name any of them, must not run on this device now. Empty if it may."""
        return ""


class CudaCore(Core):
    """The CUDA kernels. Each is compared with its twin before its first use on each device."""

    keeps_packed_weights = False
    has_tf32 = True

    def __init__(self, name: str, module: Any) -> None:
        super().__init__(name, module, module)
        self.tuning: dict[str, int] = {}  # the fields of Tuning in csrc/cuda/kernels.h
        self._verdicts: dict[tuple[str, torch.device], str] = {}

    def context(self, like: Tensor) -> Any:
        # Torch's allocator reuses these only for later work on the same stream, so they may go with the context.
        workspaces: list[Tensor] = []

        def allocate(size: int) -> int:
            workspaces.append(like.new_empty(size, dtype=torch.uint8))
            return workspaces[-1].data_ptr()

        return self.module.Context(*self._device_and_stream(like.device), allocate, **self.tuning)

    def run(self, kernel: str, job: Any, like: Tensor) -> None:
        with torch.cuda.device_of(like):  # the launcher changes the current device, and this changes it back
            super().run(kernel, job, like)

    def has_fft(self, height: int, width: int) -> bool:
        return self.kernels.has_fft(height, width)

    def objection(self, kernel: str, device: torch.device) -> str:
        if (kernel, device) not in self._verdicts:
            if self.is_capturing(device):
                return "the kernels cannot check themselves during a graph capture; make one call before it"
            self._verdicts[kernel, device] = self.unsupported(device) or self._check(kernel, device)
        return self._verdicts[kernel, device]

    def unsupported(self, device: torch.device) -> str:
        major, minor = torch.cuda.get_device_capability(device)
        if (major, minor) >= LEAST_CAPABILITY:
            return ""
        return f"{device} has compute capability {major}.{minor}, and the kernels need 8.0 (Ampere) or later"

    def is_capturing(self, device: torch.device) -> bool:
        with torch.cuda.device(device):
            return torch.cuda.is_current_stream_capturing()

    def _check(self, kernel: str, device: torch.device) -> str:
        from bpnp_cuda.ops import self_check  # which imports the ops, which import this

        if not kernel:
            return next(filter(None, (self.objection(name, device) for name in self_check.CHECKS)), "")
        with ThreadPoolExecutor(1) as fresh:  # out of reach of whatever is tracing or transforming this thread's ops
            faults = [
                outcome for outcome in fresh.submit(self_check.check, kernel, device).result() if not outcome.passed
            ]
        return f"{kernel} failed its check on {device} ({faults[0]}); please report `bpnp check`" if faults else ""

    def _device_and_stream(self, device: torch.device) -> tuple[int, int]:
        return device.index, torch.cuda.current_stream(device).cuda_stream


def find_module(name: str) -> Any:
    """A native module of this package, or None if it was not built."""
    name = f"bpnp_cuda.{name}"
    return importlib.import_module(name) if importlib.util.find_spec(name) else None


def find_cpu_cores() -> dict[str, Core]:
    module = find_module("_cpu")
    return {kernels.name: Core(kernels.name, module, kernels) for kernels in module.supported()} if module else {}


def find_cuda_core() -> CudaCore | None:
    module = find_module("_cuda")
    return CudaCore("cuda", module) if module else None
