import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(("script", "library"), [("pnp_loop.py", "torch"), ("deepinv_hqs.py", "deepinv")])
def test_example(script, library, monkeypatch, capsys):
    pytest.importorskip(library, reason="deepinv has its own environment; run `make test-deepinv`")
    monkeypatch.setattr("sys.argv", [script, "24"])
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    printed = re.fullmatch(r"before: \S+ s\nafter: \S+ s\nlargest difference: (\S+)\n", capsys.readouterr().out)
    assert 0 < float(printed[1]) < 1e-4
