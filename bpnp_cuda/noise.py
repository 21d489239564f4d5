"""Estimates the noise that a deblur must allow for, from a fixed sample, so that its cost does not grow with size.

White noise is all that blur leaves at the highest frequencies. But JPEG, a camera's own processing and a PSF that is
only roughly right put their errors at lower ones. Those show as power where the PSF passes nothing.
"""

import math

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from bpnp_cuda.levels import lattice

PATCHES, PATCH_SIDE, DIFFERENCE_ORDER = 256, 11, 3
LEAST_VARIED = 0.15  # with a smaller share of patches that are not flat, the picture is sources on a noiseless ground
MEDIAN_TO_MEAN = 1.07  # of a patch's energy

WINDOW_SIDE, LEAST_WINDOW_SIDE, MOST_WINDOWS = 256, 48, 6
# The spectrum is cut into rings half an octave wide, from 1/16 cycle a pixel up. The lowest do less harm.
RING_WEIGHTS = (0.35, 0.6, 1.1, 1.3, 1.3, 1.3, 1.3)
SECTORS, GAIN_LEVELS = 8, 14
LOWEST_STEP, HIGHEST_STEP, STEP_RATIO = -9, 14, 2**0.4  # the candidate floors, around the white noise
CEILING_SLACK = 1.3
SCEPTICISM = 2.0  # the log likelihood that each step must earn
SMEAR = 4  # over the taper's mean smear, because a source on its slope is smeared more
BRIGHTEST = 2.0  # in ranges; an unclipped source above this drowns the spectrum
LEAST_CLIPPED = 9  # this many pixels at the peak are a clipped light, whose error must be allowed for


def sample_patches(y: Tensor) -> Tensor:
    """(N, C, patches, rows, columns) from y (N, C, H, W)."""
    rows, columns = (min(length, PATCH_SIDE) for length in y.shape[2:])
    grid = y.unfold(2, rows, 7).unfold(3, columns, 7)  # 7 keeps out of step with JPEG's blocks
    return grid[(slice(None), slice(None), *lattice(PATCHES, grid.shape[2], grid.shape[3], y.device))]


def white_noise(patches: Tensor) -> Tensor:
    """The deviation (N,) of the noisiest channel, or of the channels' sum, where noise that they share is strongest."""
    patches = torch.cat([patches, patches.sum(1, keepdim=True) / math.sqrt(patches.shape[1])], 1)
    fine, gain = patches, 1
    for axis in (3, 4):
        order = min(DIFFERENCE_ORDER, patches.shape[axis] - 1)
        fine, gain = fine.diff(order, axis), gain * math.comb(2 * order, order)
    # Flat patches are padding, or clipped: they say nothing of the noise elsewhere.
    varied = patches.amax((3, 4)) > patches.amin((3, 4))
    varied &= varied.sum(2, keepdim=True) >= LEAST_VARIED * varied.shape[2]
    energies = torch.where(varied, fine.square().mean((3, 4)), torch.inf).sort(2).values
    median = energies.gather(2, varied.sum(2, keepdim=True) // 2).nan_to_num(posinf=0)
    return (median.amax((1, 2)) * (MEDIAN_TO_MEAN / gain)).sqrt()


class UnexplainedPower:
    """Finds the power that PSFs (N or 1, C or 1, h, w) cannot have passed, in pictures of `size`.

    In each ring it fits `power = scene·|H|²/f + floor` by maximum likelihood, with one `scene` for each sector.
    Frequencies of one sector with about the same |H|² are pooled, which makes the fit a small table.
    """

    def __init__(self, psf: Tensor, size: tuple[int, int]) -> None:
        height, width = self._size = tuple(
            min(n, max(WINDOW_SIDE, 4 * k)) for n, k in zip(size, psf.shape[2:], strict=True)
        )
        down, across = (_tukey(n).to(psf) for n in self._size)
        taper = torch.outer(down / down.norm(), across / across.norm())
        # The taper smears the spectrum, and so |H|² with it.
        correlation = irfft2(_power(rfft2(psf, self._size)).mean(1), self._size)
        gain = rfft2(correlation * irfft2(_power(rfft2(taper)), self._size) ** SMEAR).real.clamp_min(1e-14).flatten(1)

        rows, columns = (
            torch.fft.fftfreq(height, device=psf.device)[:, None],
            torch.fft.rfftfreq(width, device=psf.device),
        )
        frequency = torch.hypot(rows, columns).flatten().clamp_min(1e-3)
        ring = (2 * (16 * frequency).log2() + 1).clamp(0, len(RING_WEIGHTS)).long()  # ring 0 is left out
        sector = (torch.atan2(rows, columns).flatten() * (SECTORS / math.pi) + SECTORS + 0.5).long() % SECTORS
        level = (gain.log() / -math.log(3)).clamp(0, GAIN_LEVELS - 1).long()
        self._cells = (ring * SECTORS + sector) * GAIN_LEVELS + level
        self._taper = taper.float()
        self._counts = self._pooled(torch.ones_like(gain))
        self._passed = self._pooled(gain / frequency) / self._counts.clamp_min(1)
        self._weights = psf.new_tensor(RING_WEIGHTS, dtype=torch.float32)

    def _pooled(self, values: Tensor) -> Tensor:
        """Sums over the cells: (N, 1, ring, sector, level)."""
        sums = values.new_zeros(len(values), (len(RING_WEIGHTS) + 1) * SECTORS * GAIN_LEVELS, dtype=torch.float64)
        sums.scatter_add_(1, self._cells.expand_as(values), values.double())
        return sums.view(len(values), 1, -1, SECTORS, GAIN_LEVELS)[:, :, 1:].float()

    def sample(self, y: Tensor) -> Tensor:
        """(N, C, windows, rows, columns) from y (N, C, H, W)."""
        height, width = self._size
        grid = y.unfold(2, height, 1).unfold(3, width, 1)
        count = min(MOST_WINDOWS, round(y.shape[2] * y.shape[3] / (height * width)))
        return grid[(slice(None), slice(None), *lattice(count, grid.shape[2], grid.shape[3], y.device))]

    def noise(self, windows: Tensor, white: Tensor) -> Tensor:
        """`white` (N,), which is above zero, corrected by the floor under `windows`, whose range is about one."""
        grey = windows.sum(1) / math.sqrt(windows.shape[1])
        grey = grey - grey.mean((2, 3), keepdim=True)
        power = _power(rfft2(grey * (self._taper / white.view(-1, 1, 1, 1)))).mean(1).flatten(1)
        power = self._pooled(power) / self._counts.clamp_min(1)

        steps = torch.arange(LOWEST_STEP, HIGHEST_STEP + 1, dtype=power.dtype, device=power.device)[:, None]
        floor = (STEP_RATIO ** (2 * steps))[..., None, None]
        weight, excess = self._counts * self._passed, power - floor
        for _ in range(3):  # reweighted least squares
            scene = (weight * excess).sum(4, keepdim=True) / (weight * self._passed).sum(4, keepdim=True).clamp_min(
                1e-37
            )
            model = torch.addcmul(floor, scene.clamp_min(0), self._passed)
            weight = self._counts * self._passed * (floor / model).square()
        likelihood = -math.sqrt(grey.shape[1]) * (self._counts * (model.log() + power / model)).sum((3, 4))

        def likely_floor(preference: Tensor) -> Tensor:  # for each ring, as a variance over white²
            return STEP_RATIO ** (2 * ((likelihood + SCEPTICISM * preference).softmax(1) * steps).sum(1))

        least, most = likely_floor(-torch.maximum(steps, steps / 4)), likely_floor(steps)
        # On a clean picture, fine detail passes for white noise. Flat parts, such as padding, have neither.
        varied = ((grey != grey.roll(1, 3)) * self._taper.square()).sum((2, 3)).mean(1, keepdim=True)
        base = (CEILING_SLACK**2 * most.amin(1, keepdim=True) / varied).clamp_max(1)
        corrected = white * (base + (least - base).clamp_min(0) * self._weights**2).amax(1).sqrt()
        pixels = windows.flatten(1)
        peak = pixels.amax(1, keepdim=True)
        clipped = (pixels == peak).sum(1) >= LEAST_CLIPPED
        return torch.where(clipped | (peak[:, 0] < BRIGHTEST), corrected, white)


def _power(spectrum: Tensor) -> Tensor:
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def _tukey(length: int) -> Tensor:
    """A window that is flat over its middle 40%."""
    from_end = 1 - torch.linspace(-1, 1, length + 2, dtype=torch.float64)[1:-1].abs()
    return ((from_end / 0.6).clamp_max(1) * (math.pi / 2)).sin().square()
