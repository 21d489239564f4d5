"""Physics and denoisers that deepinv's own optimisers accept. For deepinv's networks, use `bpnp_cuda.accelerate`."""

import importlib.util

if importlib.util.find_spec("deepinv") is None:
    raise ModuleNotFoundError("bpnp_cuda.interop.deepinv needs deepinv; run `pip install deepinv`", name="deepinv")

from bpnp_cuda.interop.deepinv.blur import Blur
from bpnp_cuda.interop.deepinv.blur_fft import BlurFFT
from bpnp_cuda.interop.deepinv.denoisers import NLM, Denoiser

__all__ = ["NLM", "Blur", "BlurFFT", "Denoiser"]
