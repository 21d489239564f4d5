"""Sharp training crops: photographs at three scales, dead leaves, and now and then a bright point."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image, ImageDraw
from torch import Tensor

from bpnp_cuda.ops.conv_stack_twin import turn

LARGEST_CROP = 96
SHRINKS = (1, 1, 1.5, 2)  # shrinking sharpens a photograph and removes its JPEG traces
DEAD_LEAVES_SHARE = 0.12
POINT_SOURCE_SHARE = 0.05


def dead_leaves(palette: np.ndarray, rng: np.random.Generator, size: int = 768) -> Tensor:
    """Overlapping discs, polygons and lines with a power law of sizes, in colours from `palette` (n, 3)."""
    canvas = Image.new("RGB", (size, size))
    draw = ImageDraw.Draw(canvas)
    count, smallest = 6000, rng.uniform(4, 14)
    radii = np.minimum(smallest / np.sqrt(1 - rng.random(count)), size / 4)
    for radius, (x, y), colour in zip(radii, rng.uniform(0, size, (count, 2)), rng.choice(palette, count), strict=True):
        fill, kind = tuple(colour.tolist()), rng.random()
        if kind < 0.5:
            draw.ellipse((x - radius, y - radius, x + radius, y + radius), fill)
        elif kind < 0.9:
            draw.regular_polygon((x, y, radius), int(rng.integers(3, 6)), rng.uniform(0, 360), fill)
        else:
            dx, dy = rng.normal(0, 4 * radius, 2)
            draw.line((x, y, x + dx, y + dy), fill, int(rng.integers(2, 9)))
    return torch.from_numpy(np.array(canvas)).permute(2, 0, 1)


class Scenes:
    """The photographs in `folder`, held in memory."""

    def __init__(self, folder: Path, channels: int, seed: int) -> None:
        self.channels = channels
        paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png"))
        pictures = (torch.from_numpy(np.array(Image.open(path).convert("RGB"))).permute(2, 0, 1) for path in paths)
        smallest = int(LARGEST_CROP * max(SHRINKS))
        self.photographs = [picture for picture in pictures if min(picture.shape[1:]) >= smallest]
        if not self.photographs:
            raise ValueError(f"data={str(folder)!r} has no JPEG or PNG of at least {smallest}×{smallest}; add some")
        rng = np.random.default_rng(seed)
        sources = rng.integers(len(self.photographs), size=1 + len(self.photographs) // 6)
        self.leaves = [dead_leaves(self.photographs[i].flatten(1).T.numpy(), rng) for i in sources]

    def crops(self, rng: np.random.Generator, count: int, size: int) -> Tensor:
        """(count, channels, size, size), with a range of about one."""
        x = torch.stack([self._crop(rng, size) for _ in range(count)])
        return x if self.channels == 3 else x.mean(1, keepdim=True)

    def _crop(self, rng: np.random.Generator, size: int) -> Tensor:
        synthetic = rng.random() < DEAD_LEAVES_SHARE
        pictures = self.leaves if synthetic else self.photographs
        picture = pictures[rng.integers(len(pictures))]
        span = int(size * (rng.uniform(2.5, 4) if synthetic else rng.choice(SHRINKS)))
        top, left = (rng.integers(length - span + 1) for length in picture.shape[1:])
        x = picture[:, top : top + span, left : left + span] / 255
        if span != size:
            x = F.interpolate(x[None], size, mode="bicubic", antialias=True)[0].clamp(0, 1)
        if rng.random() < 0.2:
            x = x[rng.permutation(3).tolist()]
        x = turn(x, int(rng.integers(8))) * rng.uniform(0.85, 1.35)
        if rng.random() < POINT_SOURCE_SHARE:
            for row, column in rng.integers(size, size=(rng.integers(1, 5), 2)):
                x[:, row, column] += torch.from_numpy(10 ** rng.uniform(0, 2.3) * rng.uniform(0.7, 1, 3))
        return x
