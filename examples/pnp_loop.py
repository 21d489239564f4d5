"""A hand-written plug-and-play loop, before and after: `python examples/pnp_loop.py [SIDE]`."""

import sys
import time
from collections.abc import Callable

import skimage.data
import torch
from torch import Tensor, nn
from torch.fft import irfft2, rfft2

import bpnp_cuda as bpnp


class MyDenoiser(nn.Module):
    """Its weights are random here, which takes the same time as trained ones."""

    def __init__(self) -> None:
        super().__init__()
        inner = [layer for _ in range(15) for layer in (nn.Conv2d(64, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU())]
        self.noise = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), *inner, nn.Conv2d(64, 3, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return x - self.noise(x)


@torch.no_grad()
def half_quadratic_splitting(y: Tensor, transfer: Tensor, denoiser: Callable[[Tensor], Tensor]) -> Tensor:
    x, data = y, transfer.conj() * rfft2(y)
    for weight in torch.logspace(-2, -1, 8):
        x = irfft2((data + weight * rfft2(x)) / (transfer.abs() ** 2 + weight), y.shape[-2:])
        x = denoiser(x)
    return x


torch.manual_seed(0)
side = int(sys.argv[1]) if sys.argv[1:] else 256
sharp = torch.from_numpy(skimage.data.astronaut()[:side, :side]).permute(2, 0, 1)[None] / 255
transfer = rfft2(torch.full((5, 5), 1 / 25), sharp.shape[-2:])
y = irfft2(transfer * rfft2(sharp), sharp.shape[-2:]) + 0.01 * torch.randn(sharp.shape)
denoiser = MyDenoiser().eval()

start = time.perf_counter()
before = half_quadratic_splitting(y, transfer, denoiser)
print(f"before: {time.perf_counter() - start:.3f} s")

denoiser = bpnp.accelerate(denoiser)  # the changed line

start = time.perf_counter()
after = half_quadratic_splitting(y, transfer, denoiser)
print(f"after: {time.perf_counter() - start:.3f} s")
print(f"largest difference: {(after - before).abs().max():.1e}")
