"""What the non-local means kernel computes, in plain torch. The native kernels are tested against this.

Images are (N, C, H, W); h and sigma are (N,); the patch's side is odd and at least 3.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

CUTOFF = 5.0
NEGLIGIBLE = 30.0
Offset = tuple[int, int]


def _reflected(x: Tensor, margin: int) -> Tensor:
    """NumPy's "reflect" padding, which unlike torch's may be wider than the image."""
    for axis in (2, 3):
        period = max(2 * x.shape[axis] - 2, 1)
        phase = torch.arange(-margin, x.shape[axis] + margin, device=x.device) % period
        x = x.index_select(axis, torch.minimum(phase, period - phase))
    return x


def _shifted(padded: Tensor, margin: int, offset: Offset) -> Tensor:
    height, width = (side - 2 * margin for side in padded.shape[2:])
    return padded.narrow(2, margin + offset[0], height).narrow(3, margin + offset[1], width)


def _partial_sums(values: Tensor, taps: Sequence[float], axis: int) -> list[Tensor]:
    length = values.shape[axis] - len(taps) + 1
    return list(itertools.accumulate(tap * values.narrow(axis, i, length) for i, tap in enumerate(taps) if tap))


def _distances(
    guide: Tensor, h: Tensor, sigma: Tensor, taps: Sequence[float], side: float, distance: int
) -> Iterator[tuple[Offset, list[Tensor]]]:
    """For each offset, the distance (N, 1, H, W) between the patches of each pair, after each row of the patch."""
    padded = _reflected(guide, distance + len(taps) // 2)
    unit = (guide.shape[1] * (side * h) ** 2).clamp_min(1e-30).view(-1, 1, 1, 1)  # h = 0 is the limit of small h
    noise_floor = (2 * guide.shape[1] * sigma**2).view(-1, 1, 1, 1)
    window = range(-distance, distance + 1)
    for offset in itertools.product(window, window):
        difference = _shifted(padded, distance, (0, 0)) - _shifted(padded, distance, offset)
        along = _partial_sums(difference.square().sum(1, keepdim=True) - noise_floor, taps, 3)[-1]
        yield offset, _partial_sums(along / unit, taps, 2)


def _approximate_exp(distance: Tensor, limit: float) -> Tensor:
    """Schraudolph's `exp(-distance)`, with scikit-image's constant: straight lines between the powers of two."""
    octaves = distance.clamp(0, limit) / -math.log(2) - 60801 / 2**20
    whole = octaves.floor()
    return torch.where(distance <= limit, whole.exp2() * (1 + octaves - whole), 0)


def nlm(x: Tensor, h: Tensor, sigma: Tensor, patch: int, distance: int, fast: bool) -> Tensor:
    """scikit-image's non-local means, in its fast or its slow mode."""
    if fast:
        taps = [0.0] + [1.0] * (patch - 1)  # its box is one short of the patch
    else:
        taps = [math.exp(-0.5 * (4 * (i - patch // 2) / (patch - 1)) ** 2) for i in range(patch)]
    padded, inside = _reflected(x, distance), F.pad(torch.ones_like(x[:1, :1]), [distance] * 4)
    change, total = torch.zeros_like(x), torch.zeros_like(x[:, :1])
    for offset, rows in _distances(x, h, sigma, taps, patch if fast else sum(taps), distance):
        weight = _approximate_exp(rows[-1], CUTOFF if fast else NEGLIGIBLE)
        if not fast:
            weight = weight * (torch.stack(rows[:-1]).amax(0) <= CUTOFF) * _shifted(inside, distance, offset)
        change = change + weight * (_shifted(padded, distance, offset) - x)
        total = total + weight
    return x + change / total


def guided_nlm(x: Tensor, guide: Tensor, h: Tensor, patch: int, distance: int) -> Tensor:
    """`Wx`, where W depends only on the guide (N or 1, any C, H, W) and on h.

    Off the diagonal `W_ij = k_ij / max(d_i, d_j)`, with k a Gaussian of the patches' distance times a hat over the
    search window, and `d_i = Σ_j k_ij`. The diagonal brings each row's sum to one. The Gaussian, the hat and
    `1 / max` are all positive semidefinite kernels, so their product is too, and W has its eigenvalues in [0, 1].
    """

    def pairs(shares: Tensor) -> Iterator[tuple[Offset, Tensor]]:
        padded = F.pad(shares, [distance] * 4)
        for offset, rows in _distances(guide, h, torch.zeros_like(h), [1.0] * patch, patch, distance):
            hat = math.prod(1 - abs(step) / (distance + 1) for step in offset)
            gaussian = torch.where(rows[-1] <= NEGLIGIBLE, torch.exp(-rows[-1]), 0)
            yield offset, hat * gaussian * torch.minimum(shares, _shifted(padded, distance, offset))

    ones, padded = torch.ones_like(x[:, :1]), _reflected(x, distance)
    shares = ones / sum(weight for _, weight in pairs(ones))
    return x + sum(weight * (_shifted(padded, distance, offset) - x) for offset, weight in pairs(shares))
