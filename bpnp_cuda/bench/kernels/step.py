"""The back-projection step with its residual. The peers get every spectrum precomputed."""

from functools import partial
from typing import Any

import scipy.fft
import torch

from bpnp_cuda.bench.gpu_peers import step_in_cupy
from bpnp_cuda.bench.measure import Case, Run, Shape
from bpnp_cuda.operators.circular import BackProjection
from bpnp_cuda.ops.backproject import Transfer

SHAPES = [(1, 3, 256, 256), (16, 3, 256, 256), (1, 3, 321, 481), (4, 3, 1024, 1024), (2, 3, 1080, 1920)]
GPU_SHAPES = [(64, 3, 512, 512), (8, 3, 1080, 1920), (64, 3, 321, 481), (1, 3, 256, 256)]
EPSILON = 0.05


def _library_step(forward: Any, inverse: Any, x: Any, transfer: Any, observed: Any) -> Run:
    """The step on a library's FFTs, in place where it can be. The residual is Parseval's sum, but for the edge bins."""
    gain = transfer.conj() / (abs(transfer) ** 2 + EPSILON)

    def run() -> Any:
        spectrum = forward(x)
        misfit = spectrum * transfer
        misfit -= observed
        residual = torch.linalg.vector_norm(torch.view_as_real(torch.as_tensor(misfit)).flatten(1), dim=1)
        misfit *= gain
        spectrum -= misfit
        return inverse(spectrum, x.shape[2:]), residual

    return run


def case(shape: Shape, device: torch.device) -> Case:
    x, y = torch.rand(2, *shape, device=device)
    psf = torch.rand(1, 1, min(15, shape[2]), min(15, shape[3]), device=device)
    psf /= psf.sum()
    step = BackProjection(psf, y).step

    def operands() -> list[torch.Tensor]:
        return [x, Transfer(psf, shape[2:]).form(x, native=False), torch.fft.rfft2(y)]

    def with_scipy() -> Run:
        workers = torch.get_num_threads()
        forward = partial(scipy.fft.rfft2, workers=workers)
        inverse = partial(scipy.fft.irfft2, workers=workers, overwrite_x=True)
        return _library_step(forward, inverse, *(tensor.numpy() for tensor in operands()))

    return Case(
        ours=lambda: step(x, EPSILON)[0],
        twin=lambda: step(x.double(), EPSILON)[0],
        peers={
            "torch.fft": lambda: _library_step(torch.fft.rfft2, torch.fft.irfft2, *operands()),
            **(
                {"CuPy, fused": lambda: step_in_cupy(*operands(), epsilon=EPSILON)}
                if x.is_cuda
                else {"scipy.fft": with_scipy}
            ),
        },
        work=3 * x.nbytes / 1e9,  # x and the spectrum of y in, x out
        unit="GB/s",
    )
