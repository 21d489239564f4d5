"""Large pictures: the time and peak memory of one deblur, and what tiling costs against solving the picture whole."""

import resource
import time

import numpy as np
import scipy.ndimage
import skimage.data
import typer

import bpnp_cuda as bpnp
from benchmarks.quality import psnr
from bpnp_cuda import tiles

PSF, NOISE = bpnp.psf.motion(15, 30), 2.55


def mosaic(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """An 8-bit RGB picture of copies of one photograph, blurred and sharp."""
    sharp = skimage.data.astronaut()
    blurred = scipy.ndimage.convolve(sharp.astype(float), PSF[..., None], mode="wrap")
    blurred = np.random.default_rng(0).normal(blurred, NOISE).clip(0, 255).round().astype(np.uint8)
    grow = [(0, height - sharp.shape[0]), (0, width - sharp.shape[1]), (0, 0)]
    return np.pad(blurred, grow, mode="wrap"), np.pad(sharp, grow, mode="wrap")


def main(height: int = 3000, width: int = 4000, against_whole: bool = False) -> None:
    blurred, sharp = mosaic(height, width)
    start = time.perf_counter()
    tiled = bpnp.deblur(blurred, PSF)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{width}×{height}: {seconds:.1f} s, {1e6 * seconds / height / width:.2f} s/Mpix, {peak:.2f} GB at most")
    if against_whole:
        tiles.MOST_PIXELS = height * width * 4
        whole = bpnp.deblur(blurred, PSF) / 255
        print(f"tiled {psnr(tiled / 255 - sharp / 255):.3f} dB, whole {psnr(whole - sharp / 255):.3f} dB")
        print(f"largest difference away from the frame: {abs(tiled - 255 * whole)[64:-64, 64:-64].max():.0f} of 255")


if __name__ == "__main__":
    typer.run(main)
