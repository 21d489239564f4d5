"""The non-local means kernel: its torch ops, and the choice between them and the twin."""

import operator

import torch
from torch import Tensor

from bpnp_cuda.ops import nlm_twin as twin
from bpnp_cuda.ops.native import LIBRARY, address, check_images, core_of, runs_natively, working_type

# NlmMode, PixelType and kLargestPatch in csrc/common/nlm.h
_FAST, _SLOW, _SHARES, _SYMMETRIC = range(4)
PIXEL_TYPES = (torch.float32, torch.float64, torch.uint8, torch.uint16, torch.int16)
LARGEST_SIZE = 255

LIBRARY.define(
    "nlm(Tensor x, Tensor h, Tensor sigma, int patch, int distance, bool fast, float gain, bool channels_last)"
    " -> Tensor"
)
LIBRARY.define("guided_nlm(Tensor x, Tensor guide, Tensor h, int patch, int distance) -> Tensor")


def checked_size(value: int, name: str, least: int = 0) -> int:
    """A patch's size or a search distance, as an int."""
    try:
        size = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; pass an integer") from None
    if not least <= size <= LARGEST_SIZE:
        raise ValueError(f"{name} is {size}; pass a number of pixels from {least} to {LARGEST_SIZE}")
    return size


def _check(x: Tensor, patch: int, distance: int) -> None:
    if x.ndim != 4 or x.numel() == 0 or x.dtype not in PIXEL_TYPES:
        raise ValueError(f"x is {x.dtype} {tuple(x.shape)}; it must be (N, C, H, W), not empty, of {PIXEL_TYPES}")
    checked_size(distance, "distance")
    if checked_size(patch, "patch", 3) % 2 == 0:
        raise ValueError(f"patch is {patch}; it must be odd")


def _check_guide(x: Tensor, guide: Tensor) -> None:
    check_images(guide, "guide")
    if guide.shape[2:] != x.shape[2:] or guide.shape[0] not in (1, x.shape[0]) or guide.device != x.device:
        raise ValueError(
            f"guide is {tuple(guide.shape)} on {guide.device}, and x is {tuple(x.shape)} on {x.device}; "
            "pass one guide, or one for each image, of the same height and width and on the same device"
        )


def _result_type(x: Tensor) -> torch.dtype:
    return torch.float32 if x.dtype == torch.float32 else torch.float64


def _launch(
    mode: int,
    arrays: tuple[Tensor, Tensor, Tensor],
    h: Tensor,
    sigma: Tensor,
    patch: int,
    distance: int,
    shares: Tensor | None = None,
    gain: float = 1.0,
) -> None:
    """`arrays` are x, the guide and the output."""
    out = arrays[-1]
    core, (images, _, height, width) = core_of(out), out.shape
    job = core.module.NlmJob(
        mode,
        images,
        height,
        width,
        *[(array.data_ptr(), PIXEL_TYPES.index(array.dtype), array.shape[1], array.stride()) for array in arrays],
        address(h, "h", (images,), out),
        address(sigma, "sigma", (images,), out),
        address(shares, "shares", (images, 1, height, width), out),
        patch,
        distance,
        gain,
    )
    core.run("nlm", job, out)


@torch.library.register_fake("bpnp::nlm", lib=LIBRARY)
def _new_output(
    x: Tensor, h: Tensor, sigma: Tensor, patch: int, distance: int, fast: bool, gain: float, channels_last: bool
) -> Tensor:
    _check(x, patch, distance)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    return torch.empty(x.shape, dtype=_result_type(x), device=x.device, memory_format=layout)


@torch.library.register_fake("bpnp::guided_nlm", lib=LIBRARY)
def _new_guided_output(x: Tensor, guide: Tensor, h: Tensor, patch: int, distance: int) -> Tensor:
    _check(x, patch, distance)
    _check_guide(x, guide)
    if x.dtype != torch.float32 or guide.dtype != torch.float32:
        raise ValueError(f"x is {x.dtype} and guide is {guide.dtype}; both must be torch.float32")
    return x.new_empty(x.shape)


def _nlm(
    x: Tensor, h: Tensor, sigma: Tensor, patch: int, distance: int, fast: bool, gain: float, channels_last: bool
) -> Tensor:
    out = _new_output(x, h, sigma, patch, distance, fast, gain, channels_last)
    _launch(_FAST if fast else _SLOW, (x, x, out), h, sigma, patch, distance, gain=gain)
    return out


def _guided_nlm(x: Tensor, guide: Tensor, h: Tensor, patch: int, distance: int) -> Tensor:
    out = _new_guided_output(x, guide, h, patch, distance)
    guide, shares, zero = guide.expand(len(x), -1, -1, -1), x.new_empty((len(x), 1, *x.shape[2:])), x.new_zeros(len(x))
    _launch(_SHARES, (x[:, :0], guide, shares), h, zero, patch, distance)
    _launch(_SYMMETRIC, (x, guide, out), h, zero, patch, distance, shares)
    return out


LIBRARY.impl("nlm", _nlm, "CompositeExplicitAutograd")
LIBRARY.impl("guided_nlm", _guided_nlm, "CompositeExplicitAutograd")


def nlm(x: Tensor, h: Tensor, sigma: Tensor, patch: int, distance: int, fast: bool) -> Tensor:
    """`nlm_twin.nlm`, on a native kernel where one applies. h and sigma have the working type of x."""
    wide = x.to(working_type(x))
    if runs_natively(x, h, sigma, kernel="nlm"):
        return torch.ops.bpnp.nlm.default(wide, h, sigma, patch, distance, fast, 1.0, False).to(x.dtype)
    return twin.nlm(wide, h, sigma, patch, distance, fast).to(x.dtype)


def nlm_of_pixels(x: Tensor, h: float, sigma: float, patch: int, distance: int, fast: bool, gain: float) -> Tensor:
    """`gain * nlm(x)`, channels last, for any of PIXEL_TYPES: float32 for float32, and float64 for the rest.

    The kernel reads and writes those types itself, and computes in float32.
    """
    levels = x.new_full((len(x),), h, dtype=torch.float32), x.new_full((len(x),), sigma, dtype=torch.float32)
    if runs_natively(levels[0], kernel="nlm"):
        return torch.ops.bpnp.nlm.default(x, *levels, patch, distance, fast, gain, True)
    out = twin.nlm(x.to(_result_type(x)), levels[0], levels[1], patch, distance, fast)
    return out.mul_(gain).contiguous(memory_format=torch.channels_last)


def guided_nlm(x: Tensor, guide: Tensor, h: Tensor, patch: int, distance: int) -> Tensor:
    """`nlm_twin.guided_nlm`, on a native kernel where one applies. h has the working type of x."""
    _check_guide(x, guide)
    op = torch.ops.bpnp.guided_nlm.default if runs_natively(x, guide, h, kernel="nlm") else twin.guided_nlm
    return op(x.to(h.dtype), guide.to(h.dtype), h, patch, distance).to(x.dtype)
