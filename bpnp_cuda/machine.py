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
        "back ends": ", ".join([*(f"native {device}" for device in native.cores), "torch"]),
        "back end in use": native.current_backend() if native.cores else "torch",
    }
