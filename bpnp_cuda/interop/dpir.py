"""The data step of DPIR's `utils_sisr`, with its signatures: `from bpnp_cuda.interop import dpir as sr`.

B is the circular blur, S keeps the top-left pixel of each `sf`×`sf` block, and F is the Fourier transform.
"""

import operator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fft import fft2, ifft2

from bpnp_cuda.acceleration.eligibility import against_tensors
from bpnp_cuda.interop.derived import Derived
from bpnp_cuda.operators.circular import BackProjection
from bpnp_cuda.operators.psf_checks import check_fit, psf_planes
from bpnp_cuda.ops.native import check_images


class _Problem(NamedTuple):
    sf: int
    projection: BackProjection | None


_problems = Derived[_Problem]()


def _scale_factor(sf: int) -> int:
    if not hasattr(sf, "__index__") or sf < 1:
        raise ValueError(f"sf is {sf!r}; pass a whole number, 1 or more")
    return operator.index(sf)


def pre_calculate(x: Tensor, k: Tensor, sf: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`FB, FBC, F2B, FBFy`: the transfer function, its conjugate, its squared modulus, and `F BᵀSᵀx`.

    Args:
        x: the observed images, (N, C, H, W).
        k: the PSFs, (N or 1, C or 1, h, w), centred at `size // 2` and used as given.
    """
    check_images(x)
    check_images(k, "k")
    sf = _scale_factor(sf)
    size = x.shape[2] * sf, x.shape[3] * sf
    x = x.expand(*(max(pair) if pair[0] == 1 else -1 for pair in zip(x.shape[:2], k.shape, strict=False)), -1, -1)
    check_fit(psf_planes(k), (*x.shape[:2], *size))
    records = torch.is_grad_enabled()
    with torch.inference_mode(False), torch.set_grad_enabled(records):  # so that changes to the results are counted
        grid = F.pad(k, (0, size[1] - k.shape[3], 0, size[0] - k.shape[2]))
        FB = fft2(grid.roll((-(k.shape[2] // 2), -(k.shape[3] // 2)), (2, 3)))
        FBC = FB.conj()
        spectra = FB, FBC, (FB * FBC).real.contiguous(), FBC * _repeat(fft2(x), sf)
    if not against_tensors(x, k):
        _problems.put(spectra, _Problem(sf, BackProjection(k, x) if sf == 1 else None))
    return spectra


def data_solution(
    x: Tensor, FB: Tensor, FBC: Tensor, F2B: Tensor, FBFy: Tensor, alpha: float | Tensor, sf: int
) -> Tensor:
    """The `z` that minimises `‖SBz - y‖² + alpha·‖z - x‖²`. `alpha` is a number, or a tensor that broadcasts with x.

    With `sf=1`, an `alpha` for each image and the tensors of one `pre_calculate`, this is one native call.
    """
    check_images(x)
    sf = _scale_factor(sf)
    if x.shape[2:] != FB.shape[2:] or x.shape[2] % sf or x.shape[3] % sf:
        raise ValueError(
            f"x is {tuple(x.shape)} and FB is {tuple(FB.shape)}; pass x at sf={sf} times the size of the observation, "
            "and the tensors that this module's pre_calculate gave"
        )
    alpha = alpha if isinstance(alpha, Tensor) else torch.tensor(alpha, dtype=x.dtype)
    untouched = not any(spectrum.requires_grad for spectrum in (FB, FBC, F2B, FBFy))
    problem = _problems.get((FB, FBC, F2B, FBFy)) if untouched and not against_tensors(x) else None
    if problem and problem.sf != sf:
        raise ValueError(f"sf is {sf}, but pre_calculate was given {problem.sf}; pass the same to both")
    one_each = alpha.ndim == 0 or (alpha.dtype == x.dtype and alpha.shape in [(1,), (1, 1, 1, 1), (len(x), 1, 1, 1)])
    if problem and problem.projection and one_each and x.shape == FBFy.shape:
        return problem.projection.step(x, epsilon=alpha)[0]

    Fx = fft2(x)
    gram = _repeat(_alias(F2B, sf), sf) + alpha
    misfit = FBFy - FBC * _repeat(_alias(FB * Fx, sf), sf)
    if problem or sf == 1:  # the misfit is in the range of BᵀSᵀ, where no small alpha need be divided by
        return ifft2(Fx + misfit / gram).real
    return ifft2(Fx + (misfit - FBC * _repeat(_alias(FB * misfit, sf), sf) / gram) / alpha).real


def _alias(spectrum: Tensor, sf: int) -> Tensor:
    """What S does to a spectrum."""
    return spectrum if sf == 1 else spectrum.unflatten(3, (sf, -1)).unflatten(2, (sf, -1)).mean((2, 4))


def _repeat(spectrum: Tensor, sf: int) -> Tensor:
    """What Sᵀ does to a spectrum."""
    return spectrum if sf == 1 else spectrum.repeat(1, 1, sf, sf)
