"""A scikit-image script on our kernel: only the import of `denoise_nl_means` changes.

python examples/skimage_nl_means.py [SIDE]
"""

import sys
import timeit
from collections.abc import Callable

import numpy as np
from skimage import data, img_as_float
from skimage.restoration import denoise_nl_means as before

from bpnp_cuda import denoise_nl_means as after  # the changed line

SIGMA = 0.08
side = int(sys.argv[1]) if len(sys.argv) > 1 else 512
clean = img_as_float(data.astronaut()[:side, :side])
noisy = clean + np.random.default_rng(0).normal(0, SIGMA, clean.shape)


def run(name: str, denoise_nl_means: Callable[..., np.ndarray]) -> np.ndarray:
    def denoise() -> np.ndarray:
        return denoise_nl_means(noisy, patch_size=5, patch_distance=6, h=0.8 * SIGMA, sigma=SIGMA, channel_axis=-1)

    print(f"{name}: {1e3 * min(timeit.repeat(denoise, number=1, repeat=3)):.1f} ms")
    return denoise()


print("- from skimage.restoration import denoise_nl_means")
print("+ from bpnp_cuda import denoise_nl_means")
difference = np.abs(run("scikit-image", before) - run("bpnp_cuda", after))
print(f"largest difference: {difference.max():.1e}")
print(f"within 1e-4: {np.mean(difference < 1e-4):.4%}")
