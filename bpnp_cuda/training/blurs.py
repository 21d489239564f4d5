"""Random PSFs to train on: Gaussian, box, defocus, straight motion and camera shake."""

import numpy as np

SIZE = 31
_ROWS, _COLUMNS = np.mgrid[:SIZE, :SIZE] - SIZE // 2
_PLANE = _COLUMNS + 1j * _ROWS


def _gaussian(rng: np.random.Generator) -> np.ndarray:
    sigma = rng.uniform(0.4, 3.5)
    aspect = rng.choice([1, rng.uniform(0.5, 1.2)])
    rotated = _PLANE * np.exp(1j * rng.uniform(0, np.pi))
    return np.exp(-((rotated.real / aspect) ** 2 + rotated.imag**2) / (2 * sigma**2))


def _box(rng: np.random.Generator) -> np.ndarray:
    return np.maximum(abs(_ROWS), abs(_COLUMNS)) <= rng.integers(1, 6)


def _disk(rng: np.random.Generator) -> np.ndarray:
    return np.clip(rng.uniform(1, 7) + 0.5 - abs(_PLANE), 0, 1)


def _shake(rng: np.random.Generator) -> np.ndarray:
    """A random walk of varying speed; one in five is straight."""
    heading = rng.uniform(0, 2 * np.pi) + rng.normal(0, rng.choice([0, 0.15, 0.25, 0.25, 0.35]), 100).cumsum()
    speed = np.exp(rng.normal(0, rng.uniform(0, 0.15), 100).cumsum())
    path = (speed * np.exp(1j * heading)).cumsum()
    path -= path.mean()
    path *= rng.uniform(2.5, 13) / abs(path).max()
    return np.exp(-(abs(_PLANE[..., None] - path) ** 2) / (2 * rng.uniform(0.3, 0.7) ** 2)).sum(-1)


def random_psf(rng: np.random.Generator) -> np.ndarray:
    """(SIZE, SIZE), summing to one."""
    psf = (_gaussian, _box, _disk, _shake)[rng.choice(4, p=(0.36, 0.09, 0.1, 0.45))](rng)
    return np.where(psf > 1e-8 * psf.max(), psf / psf.sum(), 0).astype(np.float32)
