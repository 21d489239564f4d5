"""Fast plug-and-play deblurring of images whose blur is known."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bpnp_cuda import acceleration as acceleration
    from bpnp_cuda import batch as batch
    from bpnp_cuda import interop as interop
    from bpnp_cuda import methods as methods
    from bpnp_cuda import psf as psf
    from bpnp_cuda.acceleration import accelerate as accelerate
    from bpnp_cuda.deblurrer import Deblurrer as Deblurrer
    from bpnp_cuda.deblurrer import Result as Result
    from bpnp_cuda.deblurrer import deblur as deblur
    from bpnp_cuda.denoisers.dncnn import DnCNN as DnCNN
    from bpnp_cuda.denoisers.nlm import NLM as NLM
    from bpnp_cuda.nl_means import denoise_nl_means as denoise_nl_means
    from bpnp_cuda.operators.circular import BackProjection as BackProjection
    from bpnp_cuda.ops.native import backend as backend

__version__ = "0.1.0"

# Names load on first use, so that the command line starts without waiting for torch.
_SUBMODULES = ("acceleration", "batch", "interop", "methods", "psf")
_HOMES = {
    "BackProjection": "operators.circular",
    "Deblurrer": "deblurrer",
    "DnCNN": "denoisers.dncnn",
    "NLM": "denoisers.nlm",
    "Result": "deblurrer",
    "accelerate": "acceleration",
    "backend": "ops.native",
    "deblur": "deblurrer",
    "denoise_nl_means": "nl_means",
}
__all__ = [*_HOMES, *_SUBMODULES]


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
