"""Our denoisers as deepinv's."""

from typing import Any

import deepinv
from torch import Tensor

from bpnp_cuda.denoisers import nlm
from bpnp_cuda.ops.native import check_images, per_image, working_type
from bpnp_cuda.solvers import protocols


class Denoiser(deepinv.models.Denoiser):
    """Any of our denoisers, such as a `bpnp_cuda.DnCNN`, as a `deepinv.models.Denoiser`.

    `sigma` is a number, or one for each image as a list, an array or a tensor of any shape.
    """

    def __init__(self, denoiser: protocols.Denoiser) -> None:
        super().__init__()
        if isinstance(denoiser, type) or not callable(denoiser):
            raise ValueError(f"denoiser is {denoiser!r}; pass something that is called as denoiser(x, sigma)")
        self.denoiser = denoiser

    def forward(self, x: Tensor, sigma: Any = None, **kwargs: Any) -> Tensor:
        check_images(x)
        if sigma is not None and not isinstance(sigma, int | float):
            sigma = per_image(sigma, "sigma", x, working_type(x))
        return self.denoiser(x, sigma)


class NLM(Denoiser):
    """Non-local means, which deepinv lacks. It takes the arguments of `bpnp_cuda.NLM`."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(nlm.NLM(*args, **options))
