import pytest
import torch

from bpnp_cuda.ops import native


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.kernel) for name in native.CPU_CORES])
def device(request):
    """Runs a test on each native core in turn, and gives the device that its tensors belong on."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(native.cores, "cpu", native.CPU_CORES[request.param])
        # Fresh tensors are NaN, so an output that is not written in full cannot pass.
        torch.use_deterministic_algorithms(True, warn_only=True)
        yield torch.device("cpu")
        torch.use_deterministic_algorithms(False)
