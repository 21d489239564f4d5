"""Pictures of a bead or a star: telling one from a finished PSF, and making it one."""

from typing import Any

import numpy as np

from bpnp_cuda.psf.shapes import check_size, normalised

_DEVIATIONS_PER_MAD = 1.4826


def _noise(plane: np.ndarray) -> float:
    """The deviation of white noise, from a difference that smooth shapes hardly enter."""
    return float(np.median(abs(np.diff(np.diff(plane, 2, axis=0), 2, axis=1)))) / 6 * _DEVIATIONS_PER_MAD


def _offset_share(plane: np.ndarray) -> float:
    """The share of the sum in a level ground under one compact spot, or 0 if the plane is no such picture."""
    dark, ground, median = np.quantile(plane, (0.05, 0.25, 0.5))
    if ground <= 0 or plane.sum() <= 0:
        return 0
    slope, noise, height = ground - dark, _noise(plane), plane.max() - ground
    if slope == 0 and 0.99 < ground / np.diff(np.unique(plane)).min(initial=np.inf) < 3.01:
        return 0  # faint wings, rounded to the lowest few counts
    if min(plane.shape) < 15:  # the spot itself would pass for noise
        noise = min(noise, 2 * slope)
    # A PSF's wings keep falling, and an offset does not.
    level = slope < ground / 8 or (slope < 1.5 * noise and ground > 2 * noise and min(plane.shape) >= 15)
    if not level or height <= 10 * max(slope, noise):
        return 0
    spot = np.maximum(plane - median - 4 * noise, 0)
    spot_spread = spot - spot.mean()
    alike = (spot_spread[1:] * spot_spread[:-1]).sum() + (spot_spread[:, 1:] * spot_spread[:, :-1]).sum()
    joined = alike > 0.6 * (spot_spread**2).sum()  # neighbours correlate, as they do not in a random array
    compact = (plane > ground + height / 2).mean() < 0.25
    return ground * plane.size / plane.sum() if joined and compact else 0


def refuse_raw_bead(planes: np.ndarray) -> None:
    """Raises ValueError if any (h, w) plane is a spot on a camera's offset, which would act as a wide box blur."""
    if min(planes.shape[-2:]) < 7:
        return
    for plane in np.asarray(planes, np.float64).reshape(-1, *planes.shape[-2:]):
        if (share := _offset_share(plane)) > 0.03:
            raise ValueError(
                f"psf looks like a raw bead image: a camera offset or flat background holds {min(share, 1):.0%} of its "
                "sum; remove it with `bpnp psf FILE --clean -o CLEAN.tif` or bpnp_cuda.psf.clean(bead)"
            )


def _cut_out(bead: np.ndarray) -> np.ndarray:
    """The brightest spot of an (h, w) picture without its background, centred in an odd square."""
    from scipy import ndimage

    rim = np.concatenate([bead[0], bead[-1], bead[1:-1, 0], bead[1:-1, -1]])
    offset = np.median(rim)
    smooth = ndimage.uniform_filter(bead - offset, 3)  # which has a third of the noise
    noise = _DEVIATIONS_PER_MAD * np.median(abs(rim - offset))
    # The median passes over hot pixels. It also erases a thin streak, which the small share of `smooth` then finds.
    peak = np.unravel_index(np.argmax(ndimage.median_filter(bead, 3) + 1e-6 * smooth), bead.shape)
    if smooth[peak] <= 2 * noise:
        raise ValueError("bead shows no spot above its background; pass a picture of one bright point on a dark ground")
    regions, _ = ndimage.label(smooth > max(noise, 1e-4 * smooth[peak]), np.ones((3, 3)))
    inside = ndimage.binary_dilation(ndimage.binary_fill_holes(regions == regions[peak]))
    if (outside := bead[~inside]).size >= rim.size:
        offset = np.mean(outside, where=abs(outside - offset) <= 4 * noise) if noise else offset
    spot = np.where(inside, np.maximum(bead - offset, 0), 0)
    centre = np.array(ndimage.center_of_mass(spot))
    reach = int(np.ceil(abs(np.argwhere(spot > 0) - centre).max() - 1e-6))
    centred = ndimage.affine_transform(
        spot, np.eye(2), centre - reach, output_shape=(2 * reach + 1,) * 2, mode="grid-constant"
    )
    return np.where(centred > 1e-9 * centred.max(), centred, 0)


def clean(bead: Any, size: int | None = None) -> np.ndarray:
    """The PSF in a picture of a bead or star, (h, w) or (C, h, w): offset removed, centred on its centroid, cropped.

    It is `size` pixels wide, or by default as wide as the spot stands above the noise.
    """
    bead = np.asarray(bead)
    if bead.dtype.kind not in "biuf" or bead.ndim not in (2, 3) or min(bead.shape[-2:]) < 5 or bead.size == 0:
        raise ValueError(f"bead is {bead.dtype} of shape {bead.shape}; pass numbers, (h, w) or (C, h, w), 5×5 or more")
    if not np.isfinite(bead).all():
        raise ValueError("bead has NaN or infinite values; replace them with the background's level")
    spots = [_cut_out(plane) for plane in bead.astype(np.float64).reshape(-1, *bead.shape[-2:])]
    size = max(map(len, spots)) if size is None else check_size(size)
    planes = []
    for spot in spots:
        start = len(spot) // 2 + size - size // 2
        planes.append(np.pad(spot, size)[start : start + size, start : start + size])
    return normalised(np.reshape(planes, (*bead.shape[:-2], size, size)), "bead")
