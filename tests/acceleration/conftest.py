import copy

import pytest
import torch
from torch import nn

import bpnp_cuda as bpnp
from bpnp_cuda.acceleration import explain


class Net(nn.Module):
    """Four convolutions and a batch norm, wired by any function `(net, x)`."""

    def __init__(self, wiring, width=4):
        super().__init__()
        self.wiring = wiring
        self.a, self.b, self.c, self.d = (nn.Conv2d(width, width, 3, padding=1) for _ in range(4))
        self.norm = nn.BatchNorm2d(width, eps=1e-3)
        for tensor in (self.norm.running_mean, self.norm.running_var, self.norm.weight, self.norm.bias):
            tensor.data.uniform_(0.5, 1.5)
        self.eval()

    def forward(self, x, *args, **kwargs):
        return self.wiring(self, x, *args, **kwargs)


@pytest.fixture(autouse=True)
def _fuse_small_runs_too(monkeypatch):
    monkeypatch.setattr("bpnp_cuda.acceleration.chain.LEAST_PRODUCTS", 0)
    monkeypatch.setattr("bpnp_cuda.acceleration.eligibility.LEAST_WORK", 0)


@pytest.fixture(scope="session")
def net():
    return Net


@pytest.fixture(scope="session")
def check():
    """Checks an accelerated module against a copy in plain torch, and gives its report."""

    def check(module, x=None, *args, atol=2e-5, **kwargs):
        x = torch.randn(2, 4, 9, 13) if x is None else x
        ours, theirs = x.clone(), x.clone()
        with torch.no_grad():
            expected = copy.deepcopy(module)(theirs, *args, **kwargs)
            actual = bpnp.accelerate(copy.deepcopy(module))(ours, *args, **kwargs)
        torch.testing.assert_close((actual, ours), (expected, theirs), atol=atol, rtol=atol, equal_nan=True)
        return explain(bpnp.accelerate(module), x.clone(), *args, **kwargs)

    return check
