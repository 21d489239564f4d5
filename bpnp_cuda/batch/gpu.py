"""A solver whose copies to and from a GPU overlap with another's work there."""

from typing import Any

import numpy as np
import torch

from bpnp_cuda.arrays import as_tensor
from bpnp_cuda.batch.settings import Settings
from bpnp_cuda.batch.solver import Solver

_MOST_VALUES_STAGED = 2**26  # a larger picture stays on the host, and the deblurrer fetches it tile by tile


class StreamSolver(Solver):
    """Copies through pinned memory and solves on a stream of its own. Two, each in a thread, keep a GPU busy."""

    def __init__(self, settings: Settings, device: torch.device) -> None:
        super().__init__(settings)
        self.stream = torch.cuda.Stream(device)

    def _run(self, deblurrer: Any, batch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        with torch.cuda.stream(self.stream):
            if batch.size > _MOST_VALUES_STAGED:
                return super()._run(deblurrer, batch)
            result = deblurrer.solve(as_tensor(batch, "image").pin_memory().to(self.stream.device, non_blocking=True))
            image, noise = (part.to("cpu", non_blocking=True) for part in (result.image, result.noise))  # into pinned
        self.stream.synchronize()
        return image.numpy(), noise.numpy()
