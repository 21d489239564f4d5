import numpy as np
import pytest
import torch

from bpnp_cuda.bench.kernels import dncnn, step


@pytest.mark.parametrize(
    ("kernel", "peer"), [(step, "torch.fft"), (step, "scipy.fft"), *((dncnn, name) for name in dncnn.PEERS)]
)
def test_a_peer_does_the_same_job(kernel, peer):
    case = kernel.case((1, 3, 17, 24), torch.device("cpu"))
    try:
        result = case.peers[peer]()()
    except ImportError:
        pytest.skip(f"{peer} is not installed")
    assert np.abs(np.asarray(result[0] if kernel is step else result) - case.ours().numpy()).max() < 1e-3
