import os
import subprocess
import sys

import pytest
import torch

import bpnp_cuda as bpnp
from bpnp_cuda.ops import native


def test_the_environment_picks_the_set_and_the_back_end():
    code = "from bpnp_cuda.ops import native; print(native.cores['cpu'].name, native.current_backend())"
    environment = os.environ | {"BPNP_ISA": "baseline", "BPNP_BACKEND": "torch"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [b"baseline", b"torch"]


def test_backend_nests_and_restores():
    x = torch.ones(1)
    with bpnp.backend("torch"):
        with bpnp.backend("native"):
            assert native.runs_natively(x)
        assert not native.runs_natively(x)
    assert native.runs_natively(x)
    with pytest.raises(ValueError, match="backend 'jax'"), bpnp.backend("jax"):
        pass


def test_a_build_without_kernels_warns_once_and_works(monkeypatch):
    picture, psf = torch.rand(20, 20), torch.ones(1, 2)
    expected = bpnp.deblur(picture, psf, noise=0.05)
    monkeypatch.delitem(native.cores, "cpu")
    with pytest.warns(RuntimeWarning, match="no kernels for cpu") as caught:
        torch.testing.assert_close(bpnp.deblur(picture, psf, noise=0.05), expected, atol=1e-3, rtol=0)
    assert len(caught) == 1
