"""The back-projection kernel: its torch ops, and the choice between them and the twin."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bpnp_cuda.ops import backproject_twin as twin
from bpnp_cuda.ops.native import LIBRARY, address, check_images, core_of, is_capturing, needs_no_dispatch, runs_natively

_SPECTRUM, _STEP, _FILTER = range(3)  # SpectralMode in csrc/common/backproject.h

LIBRARY.define("spectrum(Tensor x) -> Tensor")
LIBRARY.define(
    "back_project(Tensor x, Tensor transfer, Tensor observed, Tensor epsilon, Tensor eta) -> (Tensor, Tensor)"
)
LIBRARY.define("apply_filter(Tensor x, Tensor transfer, Tensor epsilon, int blur, int power) -> Tensor")


def _plane_shape(x: Tensor) -> tuple[int, ...]:
    """The shape of one plane's spectrum. Only the core knows the layout, but axis -2 is always (real, imaginary)."""
    return tuple(core_of(x).kernels.spectrum_shape(int(x.shape[2]), int(x.shape[3])))


def _aligned(tensor: Tensor) -> Tensor:
    """GPUs read pairs of floats, and a view may start in the middle of one."""
    return tensor.clone() if tensor.data_ptr() % 8 else tensor


def _launch(
    mode: int,
    x: Tensor,
    transfer: Tensor | None = None,
    epsilon: Tensor | None = None,
    observed: Tensor | None = None,
    eta: Tensor | None = None,
    residual: Tensor | None = None,
    blur: int = 0,
    power: int = 0,
) -> Tensor:
    check_images(x)
    x, core = _aligned(x.contiguous()), core_of(x)
    images, channels, height, width = shape = tuple(x.shape)
    plane, lead = core.kernels.spectrum_shape(height, width), (1, 1)
    if transfer is not None:
        transfer, given = _aligned(transfer), transfer.shape
        lead = 1 if given[0] == 1 else images, 1 if given[1] == 1 else channels
    observed = None if observed is None else _aligned(observed)
    source = address(x, "x", shape, x)
    rest = (
        address(transfer, "transfer", (*lead, *plane), x),
        *lead,
        address(observed, "observed", (images, channels, *plane), x),
        address(epsilon, "epsilon", (images,), x),
        address(eta, "eta", (images,), x),
        address(residual, "residual", (images,), x),
        blur,
        power,
    )
    if core.has_fft(height, width):
        out = x.new_empty((images, channels, *plane)) if mode == _SPECTRUM else x.new_empty(shape)
        core.run("spectral", core.module.SpectralJob(mode, shape, source, out.data_ptr(), *rest), x)
        return out
    half = torch.fft.rfft2(x).contiguous()
    if mode == _SPECTRUM:
        return torch.view_as_real(half).unsqueeze(-1)
    core.run("spectral_pointwise", core.module.SpectralJob(mode, shape, half.data_ptr(), half.data_ptr(), *rest), x)
    return torch.fft.irfft2(half, x.shape[2:], norm="forward").contiguous()


@torch.library.register_fake("bpnp::spectrum", lib=LIBRARY)
def _new_spectrum(x: Tensor) -> Tensor:
    check_images(x)
    return x.new_empty((*x.shape[:2], *_plane_shape(x)))


@torch.library.register_fake("bpnp::back_project", lib=LIBRARY)
def _new_step(x: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return _new_image(x), x.new_empty(x.shape[0])


@torch.library.register_fake("bpnp::apply_filter", lib=LIBRARY)
def _new_image(x: Tensor, *_: object) -> Tensor:
    check_images(x)
    return x.new_empty(x.shape)


def _spectrum(x: Tensor) -> Tensor:
    return _launch(_SPECTRUM, x)


def _back_project(x: Tensor, transfer: Tensor, observed: Tensor, epsilon: Tensor, eta: Tensor) -> tuple[Tensor, Tensor]:
    residual = x.new_empty(x.shape[0] if x.ndim else 0)
    return _launch(_STEP, x, transfer, epsilon, observed, eta, residual), residual


def _apply_filter(x: Tensor, transfer: Tensor, epsilon: Tensor, blur: int, power: int) -> Tensor:
    return _launch(_FILTER, x, transfer, epsilon, blur=blur, power=power)


LIBRARY.impl("spectrum", _spectrum, "CompositeExplicitAutograd")
LIBRARY.impl("back_project", _back_project, "CompositeExplicitAutograd")
LIBRARY.impl("apply_filter", _apply_filter, "CompositeExplicitAutograd")


class Spectrum:
    """The spectrum of some planes (N, C, H, W), made when first needed in the form that a kernel or the twin reads."""

    def __init__(self, planes: Tensor) -> None:
        self.planes = planes
        self._forms: dict[tuple[str, torch.dtype], Tensor] = {}

    def form(self, like: Tensor, native: bool) -> Tensor:
        if self.planes.requires_grad:  # its graph must not outlive a backward pass
            return self._transform(self.planes.to(like.dtype), native)
        key = (core_of(like).name if native else "torch", like.dtype)
        if key in self._forms:
            return self._forms[key]
        with torch.inference_mode(False):  # or a later call could not record gradients through it
            form = self._transform(self.planes.to(like.dtype), native)
        # A capture has computed nothing yet. And a form that another thread made first stays: a graph may point to it.
        return form if is_capturing(like) else self._forms.setdefault(key, form)

    def _transform(self, planes: Tensor, native: bool) -> Tensor:
        return torch.ops.bpnp.spectrum(planes) if native else twin.spectrum(planes)


class Transfer(Spectrum):
    """The transfer function of PSFs (N or 1, C or 1, h, w), centred at `size // 2`, on a grid of `size`."""

    def __init__(self, psf: Tensor, size: tuple[int, int]) -> None:
        super().__init__(psf)
        self.size = size

    def _transform(self, planes: Tensor, native: bool) -> Tensor:
        height, width = planes.shape[-2:]
        grid = F.pad(planes, (0, self.size[1] - width, 0, self.size[0] - height))
        transfer = super()._transform(grid.roll((-(height // 2), -(width // 2)), (2, 3)), native)
        if planes.requires_grad:  # a zero of the transfer function still has a gradient
            return transfer
        # What is only rounding error becomes zero, so that the pseudoinverse does not amplify it.
        magnitude = torch.hypot(*transfer.unbind(-2)).unsqueeze(-2) if native else transfer.abs()
        rounding = 4 * torch.finfo(planes.dtype).eps * planes.abs().sum((2, 3))
        return transfer.masked_fill_(magnitude <= rounding.view(*rounding.shape, *[1] * (transfer.ndim - 2)), 0)


def back_project(
    x: Tensor, transfer: Transfer, observed: Spectrum, epsilon: Tensor, eta: Tensor
) -> tuple[Tensor, Tensor]:
    """`backproject_twin.back_project`, on a native kernel where one applies."""
    native = runs_natively(x, transfer.planes, observed.planes, epsilon, eta, kernel="backproject")
    tensors = x, transfer.form(x, native), observed.form(x, native), epsilon, eta
    if not native:
        return twin.back_project(*tensors)
    return (_back_project if needs_no_dispatch(*tensors) else torch.ops.bpnp.back_project.default)(*tensors)


def apply_filter(x: Tensor, transfer: Transfer, epsilon: Tensor, *, blur: int = 0, power: int = 0) -> Tensor:
    """`backproject_twin.apply_filter`, on a native kernel where one applies."""
    native = runs_natively(x, transfer.planes, epsilon, kernel="backproject")
    tensors = x, transfer.form(x, native), epsilon
    if not native:
        return twin.apply_filter(*tensors, blur, power)
    return (_apply_filter if needs_no_dispatch(*tensors) else torch.ops.bpnp.apply_filter.default)(
        *tensors, blur, power
    )
