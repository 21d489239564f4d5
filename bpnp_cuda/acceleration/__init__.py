"""Runs other people's networks on the conv stack kernel.

Nothing is traced or compiled, so nothing can go stale: the module's own `forward` runs on every call.
`fusion.py` watches the torch functions that it calls and puts off those that the kernel can do. `chain.py` runs
them together as soon as any other function is called.
"""

from bpnp_cuda.acceleration.accelerated import accelerate
from bpnp_cuda.acceleration.report import Report, explain

__all__ = ["Report", "accelerate", "explain"]
