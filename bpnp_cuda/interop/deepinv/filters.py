"""deepinv's filters, as the back-projection kernel reads them."""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from bpnp_cuda.acceleration.eligibility import against_tensors
from bpnp_cuda.ops.backproject import Transfer

_transfers = WeakIdKeyDictionary()


def applies(filter: Tensor | None, x: Any) -> bool:
    """Whether these are 2-D filters and images that fit each other, and that a native kernel can take now."""
    if filter is None or against_tensors(x, filter) or x.ndim != 4 or filter.ndim != 4:
        return False
    fits = filter.shape[0] in (1, x.shape[0]) and filter.shape[1] in (1, x.shape[1])
    return fits and x.numel() > 0 and filter.numel() > 0


def transfer_of(filter: Tensor, size: tuple[int, int]) -> Transfer:
    """The transfer function on a grid of `size`. It is kept while the filter lives and has the same values."""
    kept = _transfers.get(filter)
    if not (kept and kept.size == size and kept.planes.device == filter.device and torch.equal(kept.planes, filter)):
        kept = _transfers[filter] = Transfer(filter.detach().clone(), size)
    return kept
