"""deepinv's half-quadratic splitting, before and after: `python examples/deepinv_hqs.py [SIDE]`."""

import sys
import time

import deepinv
import skimage.data
import torch
from torch import Tensor, nn

import bpnp_cuda as bpnp


def restore(label: str, y: Tensor, physics: deepinv.physics.Physics, denoiser: nn.Module) -> Tensor:
    model = deepinv.optim.HQS(deepinv.optim.L2(), deepinv.optim.PnP(denoiser), stepsize=10.0, max_iter=8)
    start = time.perf_counter()
    x = model(y, physics)
    print(f"{label}: {time.perf_counter() - start:.3f} s")
    return x


torch.manual_seed(0)
side = int(sys.argv[1]) if sys.argv[1:] else 256
sharp = torch.from_numpy(skimage.data.astronaut()[:side, :side]).permute(2, 0, 1)[None] / 255
psf = torch.full((1, 1, 5, 5), 1 / 25)

# Random weights need no download and take the same time. They are scaled down so that the iterations settle.
denoiser = deepinv.models.DnCNN(pretrained=None).eval()
denoiser.out_conv.weight.data.mul_(0.01)

physics = deepinv.physics.BlurFFT(sharp.shape[1:], psf)
y = physics(sharp) + 0.01 * torch.randn(sharp.shape)
before = restore("before", y, physics, denoiser)

physics = bpnp.interop.deepinv.BlurFFT(sharp.shape[1:], psf)  # the changed lines
denoiser = bpnp.accelerate(denoiser)
after = restore("after", y, physics, denoiser)

print(f"largest difference: {(after - before).abs().max():.1e}")
