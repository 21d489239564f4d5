import contextlib

import pytest
import torch

from bpnp_cuda.ops import cores, native


class EmulatedCore(cores.CudaCore):
    """The CUDA source on tensors in the host's memory. The emulator's device index picks an architecture's limits."""

    def __init__(self, name, module, index):
        super().__init__(name, module)
        self.index = index

    def unsupported(self, device):
        return ""

    def _device_and_stream(self, device):
        return self.index, 0

    def is_capturing(self, device):
        return False


CORES = {name: (core, "cpu") for name, core in native.CPU_CORES.items()}
if emulator := cores.find_module("_emulator"):  # `make test-emulator` builds it
    for index, name in enumerate(["emulator-sm80", "emulator-sm86", "emulator-sm90"]):
        CORES[name] = EmulatedCore(name, emulator, index), "cpu"
if "cuda" in native.cores and torch.cuda.is_available():
    # The last one, which is not the current one where there are several.
    CORES["gpu"] = native.CUDA_CORE, f"cuda:{torch.cuda.device_count() - 1}"


@contextlib.contextmanager
def serving(name):
    """Lets one of CORES serve its device, with TF32 off."""
    core, place = CORES[name]
    with native.serving(core, torch.device(place)), pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.cudnn, "allow_tf32", False)
        before = torch.are_deterministic_algorithms_enabled()
        # Fresh tensors are NaN, so an output that is not written in full cannot pass.
        torch.use_deterministic_algorithms(True, warn_only=True)
        yield torch.device(place)
        torch.use_deterministic_algorithms(before, warn_only=True)


def cases(kind):
    names = [name for name, (core, _) in CORES.items() if isinstance(core, kind)]
    absent = pytest.param("none", marks=pytest.mark.skip(reason="needs a GPU, or `make test-emulator`"))
    return [pytest.param(name, marks=pytest.mark.kernel) for name in names] or [absent]


@pytest.fixture(scope="module", params=cases(cores.Core))
def device(request):
    """Runs a test on each native core in turn, and gives the device that its tensors belong on."""
    with serving(request.param) as place:
        yield place


@pytest.fixture(params=cases(cores.CudaCore))
def cuda_device(request, monkeypatch):
    """The same for the CUDA cores alone. The test may change their tuning."""
    monkeypatch.setattr(CORES[request.param][0], "tuning", {})
    with serving(request.param) as place:
        yield place
