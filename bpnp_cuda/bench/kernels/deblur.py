"""A whole deblur with circular boundaries, against the eight network calls of DPIR in torch."""

from functools import partial

import torch

from bpnp_cuda import psf
from bpnp_cuda.bench.drunet import DRUNet
from bpnp_cuda.bench.measure import Case, Run, Shape
from bpnp_cuda.deblurrer import Deblurrer
from bpnp_cuda.operators.circular import CircularBlur

SHAPES = [(1, 3, 256, 256)]
GPU_SHAPES = [(1, 3, 256, 256), (64, 3, 512, 512)]
MOST_PIXELS_FOR_DPIR = 1 << 22  # past this it would take minutes


def case(shape: Shape, device: torch.device) -> Case:
    images, channels, height, width = shape
    kernel = torch.from_numpy(psf.gaussian(1.6, size=min(15, height, width))).to(device)
    y = CircularBlur(kernel[None, None], (height, width)).forward(torch.rand(shape, device=device))

    def dpir() -> Run:
        net = DRUNet(channels).to(device)
        x = torch.rand(images, channels + 1, height + -height % 8, width + -width % 8, device=device)
        return lambda: [net(x) for _ in range(8)]

    return Case(
        ours=partial(Deblurrer(kernel, boundary="circular"), y + 0.01 * torch.randn_like(y)),
        peers={"dpir": dpir} if images * height * width <= MOST_PIXELS_FOR_DPIR else {},
        work=images * height * width / 1e6,
        unit="Mpix/s",
    )
