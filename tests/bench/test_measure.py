import torch

from bpnp_cuda.bench.measure import Case, measure


def test_a_peer_that_fails_is_named_and_left_out(capsys):
    peers = {"broken": lambda: lambda: 1 / 0, "working": lambda: lambda: 1}
    row = measure("ones", (1, 1, 1, 1), Case(lambda: torch.ones(1), peers, 1.0, "Mpix/s"), 0)
    assert list(row.ratios) == ["working"]
    assert "broken" in capsys.readouterr().err
