"""Dask arrays in, lazy Dask arrays out."""

import copy
from typing import Any

import numpy as np

from bpnp_cuda.arrays import MOST_CHANNELS_GUESSED, Images
from bpnp_cuda.operators.psf_checks import check_fit


def _options_per_image(deblurrer: Any) -> dict[str, Any]:
    options = {"psf": deblurrer.psf, "noise": deblurrer.noise}
    return {name: values for name, values in options.items() if values is not None and values.shape[:1] > (1,)}


def _deblur_block(block: Any, deblurrer: Any, batch_axis: int | None, block_info: Any = None) -> Any:
    if batch_axis is not None and (own := _options_per_image(deblurrer)):
        start, stop = block_info[0]["array-location"][batch_axis]
        deblurrer = copy.copy(deblurrer)
        for name, values in own.items():
            setattr(deblurrer, name, values[start:stop])
    return deblurrer(block)


def deblur_lazily(deblurrer: Any, array: Any) -> Any:
    """Each task gets whole pictures, since scale and noise come from all of one; the result has the input's chunks."""
    if np.isnan(array.shape).any():
        raise ValueError(f"image has the unknown shape {array.shape}; call its compute_chunk_sizes() first")
    small = [min(length, MOST_CHANNELS_GUESSED + 1) for length in array.shape]
    stand_in = Images.read(np.zeros(small, array.dtype), deblurrer.channel_axis)
    axes = [axis for axis in range(array.ndim) if axis != stand_in.channel_axis]
    batch_axis = axes[0] if len(axes) == 3 else None
    count = 1 if batch_axis is None else array.shape[batch_axis]
    channels = 1 if stand_in.channel_axis is None else array.shape[stand_in.channel_axis] - stand_in.alpha
    check_fit(deblurrer.psf, (count, channels, *(array.shape[axis] for axis in axes[-2:])))
    noise = _options_per_image(deblurrer).get("noise")
    if batch_axis is not None and noise is not None and len(noise) != count:
        raise ValueError(f"noise has shape {tuple(noise.shape)}; pass one number, or one for each of {count} images")
    dtype = stand_in.export(stand_in.new_output(deblurrer.dtype)).dtype
    whole = array.rechunk({axis: -1 for axis in range(array.ndim) if axis != batch_axis})
    sharp = whole.map_blocks(_deblur_block, deblurrer, batch_axis, dtype=dtype, meta=array._meta.astype(dtype))
    return sharp.rechunk(array.chunks)
