"""Small before and after pictures for the report."""

import imagecodecs
import numpy as np

SIDE = 448


def sample_pair(before: np.ndarray, after: np.ndarray) -> tuple[bytes, bytes]:
    """The middle of two (H, W, 1 or 3) pictures as PNGs, on one scale. They are not shrunk, which would hide a blur."""
    middle = tuple(slice(max(length - SIDE, 0) // 2, (length + SIDE) // 2) for length in before.shape[:2])
    low, high = (0, 255) if before.dtype == np.uint8 else np.quantile(after[middle].astype(float), (0.001, 0.999))
    scale = 255 / (high - low) if high > low else 1
    shown = (((both[middle].astype(float) - low) * scale).round().clip(0, 255) for both in (before, after))
    first, second = (bytes(imagecodecs.png_encode(both.astype(np.uint8, order="C"))) for both in shown)
    return first, second
