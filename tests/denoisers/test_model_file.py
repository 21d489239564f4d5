import pytest
import torch

from bpnp_cuda.denoisers.model_file import SHIPPED, load_model, read_versioned, write_versioned


@pytest.mark.parametrize("channels", SHIPPED)
def test_shipped_networks_follow_scale_and_offset(channels):
    network, x = load_model(SHIPPED[channels]).network, torch.rand(1, channels, 21, 30)
    assert ((network(40 * x + 100, 4.0) - 100) / 40 - network(x, 0.1)).abs().max() < 1e-4
    assert SHIPPED[channels].stat().st_size < 5e6
    assert read_versioned(SHIPPED[channels], "bpnp-model", 1)[1]["command"].startswith("bpnp train")


def test_other_files_and_versions_are_named(tmp_path):
    path = tmp_path / "model.safetensors"
    for kind, version, message in [("bpnp-model", 2, "format version '2'"), ("bpnp-checkpoint", 1, "not a bpnp-model")]:
        write_versioned(path, kind, version, {"x": torch.ones(1)})
        with pytest.raises(ValueError, match=message):
            load_model(path)
    path.write_bytes(SHIPPED[1].read_bytes()[:-10])
    with pytest.raises(ValueError, match="cut short"):
        load_model(path)
