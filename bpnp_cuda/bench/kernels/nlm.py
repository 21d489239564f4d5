"""Non-local means, patch 5 and distance 6. OpenCV gets the same pictures in 8 bits, which is all that it takes."""

import torch

from bpnp_cuda.bench.measure import Case, Run, Shape
from bpnp_cuda.denoisers.nlm import NLM
from bpnp_cuda.ops.native import backend

SHAPES = [(1, 1, 512, 512), (1, 3, 512, 512), (16, 1, 128, 128), (1, 1, 1080, 1920)]
GPU_SHAPES = [(64, 1, 512, 512), (16, 3, 512, 512), (1, 1, 512, 512)]
PATCH, DISTANCE, SIGMA, STRENGTH = 5, 6, 0.05, 0.8


def case(shape: Shape, device: torch.device) -> Case:
    images, channels, height, width = shape
    waves = torch.outer(torch.arange(height).div(9).sin(), torch.arange(width).div(14).sin())
    x = (0.5 + 0.3 * waves + SIGMA * torch.randn(shape)).to(device)
    denoise = NLM(PATCH, DISTANCE, strength=STRENGTH)

    def pictures() -> torch.Tensor:
        return x.movedim(1, -1).contiguous().cpu()

    def with_skimage() -> Run:
        from skimage.restoration import denoise_nl_means

        batch, h = pictures().numpy(), STRENGTH * SIGMA
        return lambda: [denoise_nl_means(image, PATCH, DISTANCE, h, sigma=SIGMA, channel_axis=-1) for image in batch]

    def with_opencv() -> Run:
        import cv2

        cv2.setNumThreads(torch.get_num_threads())
        batch = pictures().mul(255).round().clamp(0, 255).byte().numpy()
        return lambda: [cv2.fastNlMeansDenoising(image, None, 255 * SIGMA, PATCH, 2 * DISTANCE + 1) for image in batch]

    def with_torch() -> torch.Tensor:
        with backend("torch"):
            return denoise(x, SIGMA)

    peers = {"scikit-image": with_skimage} | ({"OpenCV, 8-bit": with_opencv} if channels <= 4 else {})
    return Case(
        ours=lambda: denoise(x, SIGMA),
        peers={"torch, batched": lambda: with_torch} if x.is_cuda else peers,
        work=images * height * width / 1e6,
        unit="Mpix/s",
    )
