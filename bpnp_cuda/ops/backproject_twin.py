"""What the back-projection kernel computes, in plain torch. The native kernels are tested against this.

Images are (N, C, H, W); spectra are `rfft2`'s and broadcast over N and C; epsilon and eta are (N,).
"""

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2


def spectrum(x: Tensor) -> Tensor:
    return rfft2(x)


def _gram(transfer: Tensor, epsilon: Tensor) -> Tensor:
    """The eigenvalues of HHᵀ + εI."""
    return transfer.real.square() + transfer.imag.square() + epsilon.view(-1, 1, 1, 1)


def _divisor(transfer: Tensor, epsilon: Tensor) -> Tensor:
    """The same with ones for zeros, which gives the pseudoinverse: there Ĥ is zero too."""
    gram = _gram(transfer, epsilon)
    return torch.where(gram > 0, gram, 1)


def back_project(x: Tensor, transfer: Tensor, observed: Tensor, epsilon: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
    """`x - η·Hᵀ(HHᵀ + εI)⁻¹(Hx - y)`, and `‖Hx - y‖₂` per image."""
    size = x.shape[-2:]
    misfit = transfer * rfft2(x) - observed
    correction = irfft2(transfer.conj() * misfit / _divisor(transfer, epsilon), size)
    return x - eta.view(-1, 1, 1, 1) * correction, torch.linalg.vector_norm(irfft2(misfit, size), dim=(1, 2, 3))


def apply_filter(x: Tensor, transfer: Tensor, epsilon: Tensor, blur: int, power: int) -> Tensor:
    """`B(HHᵀ + εI)^power x`, where B is H, I or Hᵀ for a `blur` of 1, 0 or -1, and `power` is 1, 0 or -1."""
    product = rfft2(x)
    if blur:
        product = product * (transfer if blur > 0 else transfer.conj())
    if power:
        product = product * (_gram(transfer, epsilon) if power > 0 else _divisor(transfer, epsilon) ** -1)
    return irfft2(product, x.shape[-2:])
