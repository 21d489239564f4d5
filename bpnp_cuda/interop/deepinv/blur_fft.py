"""deepinv's `BlurFFT` on the back-projection kernel."""

from typing import Any

import deepinv
import torch
from torch import Tensor

from bpnp_cuda.acceleration.eligibility import against_tensors
from bpnp_cuda.interop.deepinv.filters import applies, transfer_of
from bpnp_cuda.interop.derived import Derived
from bpnp_cuda.ops.backproject import Spectrum, Transfer, apply_filter, back_project

_agreeing = Derived[Tensor | bool]()  # for each mask and angle: the filter that they come from, or False


def _gram(x: Tensor, transfer: Transfer) -> Tensor:
    """HᵀHx."""
    return apply_filter(x, transfer, x.new_zeros(len(x)), power=1)


class BlurFFT(deepinv.physics.BlurFFT):
    """`deepinv.physics.BlurFFT`, with each product and `prox_l2` in one pass of the native kernel.

    Gradients, other types than float32, and calls that bring a new filter run on deepinv's own code.
    """

    def _transfer(self, x: Any, changes: dict[str, Any]) -> Transfer | None:
        """The transfer function, if the kernel gives what deepinv would for this input."""
        if any(value is not None for value in changes.values()) or not applies(self.filter, x):
            return None
        if x.shape[2:] != tuple(self.img_size[-2:]) or against_tensors(x, self.mask) or self.angle.requires_grad:
            return None
        # deepinv computes with its mask and angle, which can be set apart from its filter.
        spectra = self.mask, self.angle
        source = _agreeing.get(spectra)
        if source is None:
            fresh = self.get_filter_parameters(self.img_size, self.filter, x.device)
            agrees = torch.equal(fresh["mask"], self.mask) and torch.equal(fresh["angle"], self.angle)
            _agreeing.put(spectra, source := agrees and self.filter.detach().clone())
        if isinstance(source, Tensor) and torch.equal(source, self.filter) and self.mask.shape[1] in (1, x.shape[1]):
            return transfer_of(source, (x.shape[2], x.shape[3]))
        return None

    def A(self, x: Tensor, filter: Tensor | None = None, **kwargs: Any) -> Tensor:
        if transfer := self._transfer(x, {"filter": filter}):
            return apply_filter(x, transfer, x.new_zeros(len(x)), blur=1)
        return super().A(x, filter=filter, **kwargs)

    def A_adjoint(self, x: Tensor, filter: Tensor | None = None, **kwargs: Any) -> Tensor:
        if transfer := self._transfer(x, {"filter": filter}):
            return apply_filter(x, transfer, x.new_zeros(len(x)), blur=-1)
        return super().A_adjoint(x, filter=filter, **kwargs)

    def A_adjoint_A(self, x: Tensor, mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        if transfer := self._transfer(x, {"mask": mask, **kwargs}):
            return _gram(x, transfer)
        return super().A_adjoint_A(x, mask=mask, **kwargs)

    def A_A_adjoint(self, y: Tensor, mask: Tensor | None = None, **kwargs: Any) -> Tensor:
        if transfer := self._transfer(y, {"mask": mask, **kwargs}):
            return _gram(y, transfer)
        return super().A_A_adjoint(y, mask=mask, **kwargs)

    def prox_l2(self, z: Any, y: Tensor, gamma: float | Tensor, **kwargs: Any) -> Tensor:
        """The back-projection step with ε = 1/γ and η = 1."""
        transfer = self._transfer(z, {})
        if transfer and not against_tensors(y, z) and y.shape == z.shape:
            gammas = torch.as_tensor(gamma, dtype=z.dtype, device=z.device)
            one_each = gammas.shape in [(), (1,), (len(z),), (1, 1, 1, 1), (len(z), 1, 1, 1)]
            if one_each and not against_tensors(gammas) and (gammas > 0).all():
                epsilon = gammas.reciprocal().reshape(-1).expand(len(z)).contiguous()
                return back_project(z, transfer, Spectrum(y), epsilon, z.new_ones(len(z)))[0]
        return super().prox_l2(z, y, gamma, **kwargs)
