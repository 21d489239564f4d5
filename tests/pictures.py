"""Scenes and blurs for the tests, made with SciPy and scikit-image alone."""

import numpy as np
import scipy.signal
import skimage.data

# Even-sized and lopsided, so that a shift or a flip shows.
HOOK = np.array([[0, 0, 0, 0, 1, 2], [0, 0, 0, 2, 2, 0], [0, 0, 3, 1, 0, 0], [4, 3, 1, 0, 0, 0]]) / 19


def scene(height=64, width=72, colour=True):
    picture = skimage.data.astronaut()[60 : 60 + 2 * height : 2, 130 : 130 + 2 * width : 2] / 255
    return picture if colour else picture.mean(2)


def photograph(sharp, psf=HOOK, noise=0.01, seed=0):
    """What a camera sees of a scene, and the sharp picture in the same frame."""
    blurred = scipy.signal.fftconvolve(sharp, psf.reshape(psf.shape + (1,) * (sharp.ndim - 2)), "valid", axes=(0, 1))
    top, left = ((length - 1) // 2 for length in psf.shape)
    truth = sharp[top : top + blurred.shape[0], left : left + blurred.shape[1]]
    return blurred + noise * np.random.default_rng(seed).standard_normal(blurred.shape), truth


def psnr(picture, truth):
    return -10 * np.log10(np.mean((picture - truth) ** 2))
