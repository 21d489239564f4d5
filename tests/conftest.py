import os
from pathlib import Path

import hypothesis
import pytest

import bpnp_cuda

# `make test-sanitized` keeps its own build of the native modules.
if modules := os.environ.get("BPNP_TEST_MODULES"):
    bpnp_cuda.__path__.insert(0, modules)

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    """The folder of public pictures, PSFs and checkpoints."""
    folder = os.environ.get("BPNP_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set BPNP_TEST_DATA to the folder of public pictures and checkpoints")
    return Path(folder)


@pytest.fixture(autouse=True)
def _fresh_state():
    import torch

    from bpnp_cuda.ops import native

    torch.manual_seed(0)
    native.warn_of_twins.cache_clear()


@pytest.fixture
def set_threads():
    import torch

    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
