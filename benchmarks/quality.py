"""PSNR of the default method: the consensus-equilibrium paper's six settings, and validation with real borders.

DATA holds set4/ (Butterfly, Leaves, Parrots, Starfish), bsds/ (photographs) and kernels/levin1.txt to levin8.txt.
"""

import math
from pathlib import Path

import numpy as np
import scipy.signal
import typer
from PIL import Image

import bpnp_cuda as bpnp

LUMA = np.array([65.481, 128.553, 24.966]) / 255
# The blur, the noise × 255, and the mean that the paper gives for CE-DIP+RED.
CE_SETTINGS = [
    ("Gaussian 1.6", bpnp.psf.gaussian(1.6, size=25), math.sqrt(2), 32.87),
    ("Box 9", bpnp.psf.box(9), math.sqrt(2), 31.55),
    ("Gaussian 1.6", bpnp.psf.gaussian(1.6, size=25), 8, 29.42),
    ("Gaussian 1.6", bpnp.psf.gaussian(1.6, size=25), 32, 25.32),
    ("Gaussian 2.4", bpnp.psf.gaussian(2.4, size=25), math.sqrt(2), 29.02),
    ("Gaussian 3.2", bpnp.psf.gaussian(3.2, size=25), math.sqrt(2), 26.33),
]


def read_folder(folder: Path) -> list[np.ndarray]:
    return [np.array(Image.open(path).convert("RGB")) / 255 for path in sorted(folder.iterdir())]


def psnr(error: np.ndarray) -> float:
    return -10 * math.log10(np.mean(error**2))


def blur(scene: np.ndarray, psf: np.ndarray, noise: float, seed: int) -> np.ndarray:
    """The part of a blurred scene (H, W, C) that does not depend on what lies outside it."""
    blurred = scipy.signal.fftconvolve(scene, psf[..., None], mode="valid", axes=(0, 1))
    return blurred + noise * np.random.default_rng(seed).standard_normal(blurred.shape)


def circular_psnr(pictures: list[np.ndarray], psf: np.ndarray, noise: float) -> tuple[float, float]:
    """The mean PSNR of luma, before and after."""
    scores = []
    for seed, sharp in enumerate(pictures):
        y = blur(np.pad(sharp, [(len(psf) // 2,) * 2] * 2 + [(0, 0)], mode="wrap"), psf, noise, seed)
        x = bpnp.deblur(y, psf, noise=noise, boundary="circular").clip(0, 1)
        scores.append([psnr((y - sharp) @ LUMA), psnr((x - sharp) @ LUMA)])
    return tuple(np.mean(scores, 0))


def real_border_psnr(pictures: list[np.ndarray], kernels: Path, grey: bool, given: bool) -> tuple[float, float]:
    """The mean PSNR over the whole frame, before and after, of each picture's centre 256² at noise 0.01."""
    scores = []
    for index, picture in enumerate(pictures):
        top, left = ((length - 256) // 2 for length in picture.shape[:2])
        scene = picture[top : top + 256, left : left + 256]
        scene = scene.mean(2, keepdims=True) if grey else scene
        psf = np.loadtxt(kernels / f"levin{index % 8 + 1}.txt")
        y, radius = blur(scene, psf / psf.sum(), 0.01, index), len(psf) // 2
        x, sharp = bpnp.deblur(y, psf, noise=0.01 if given else None).clip(0, 1), scene[radius:-radius, radius:-radius]
        scores.append([psnr(y - sharp), psnr(x - sharp)])
    return tuple(np.mean(scores, 0))


def main(data: Path) -> None:
    print("| Circular blur | Noise × 255 | Blurred | CE-DIP+RED | Ours |\n| --- | --- | --- | --- | --- |")
    for name, psf, level, published in CE_SETTINGS:
        before, after = circular_psnr(read_folder(data / "set4"), psf, level / 255)
        print(f"| {name} | {level:.3g} | {before:.2f} | {published:.2f} | {after:.2f} |", flush=True)

    print("\n| Real borders | Blurred | Noise given | Noise estimated |\n| --- | --- | --- | --- |")
    pictures = read_folder(data / "bsds")
    for grey in (False, True):
        (before, given), (_, estimated) = (real_border_psnr(pictures, data / "kernels", grey, g) for g in (True, False))
        print(f"| {'Grey' if grey else 'Colour'} | {before:.2f} | {given:.2f} | {estimated:.2f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
