"""What a bug report or a benchmark needs to say about this installation."""

import platform
import re
from pathlib import Path

import torch

import bpnp_cuda
from bpnp_cuda.ops import native


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    fields = dict(re.findall(r"^(.+?)\s*: (.*)$", cpuinfo.read_text(), re.MULTILINE)) if cpuinfo.exists() else {}
    if "model name" not in fields:
        return platform.processor() or platform.machine()
    return f"{fields['model name']} (family {fields.get('cpu family')}, model {fields.get('model')})"


def gpus() -> list[torch.device]:
    return (
        [torch.device("cuda", index) for index in range(torch.cuda.device_count())] if torch.cuda.is_available() else []
    )


def _gpu(device: torch.device) -> str:
    gpu = torch.cuda.get_device_properties(device)
    text = (
        f"{gpu.name} (sm_{gpu.major}{gpu.minor}, {gpu.multi_processor_count} SMs, {gpu.total_memory / 2**30:.0f} GiB)"
    )
    unsupported = native.CUDA_CORE.unsupported(device) if native.CUDA_CORE else ""
    return f"{text}; it gets the twins, because {unsupported}" if unsupported else text


def describe() -> dict[str, str]:
    core = native.cores.get("cpu")
    return {
        "version": bpnp_cuda.__version__,
        "python": platform.python_version(),
        "torch": torch.__version__,
        "processor": _processor(),
        "instruction set": f"{core.name} (of {', '.join(native.CPU_CORES)})"
        if core
        else "none: built without GCC or Clang",
        "threads": str(torch.get_num_threads()),
        "CUDA kernels": native.CUDA_CORE.module.built_for if native.CUDA_CORE else "none: built without nvcc",
        **({str(device): _gpu(device) for device in gpus()} or {"GPU": "none that this torch can use"}),
        "back ends": ", ".join([*(f"native {device}" for device in native.cores), "torch"]),
        "back end in use": native.current_backend() if native.cores else "torch",
    }
