import re
from pathlib import Path

import numpy as np
import pytest
import torch
from pictures import HOOK, photograph, psnr, scene

import bpnp_cuda as bpnp

ROOT = Path(__file__).parents[1]


def run_snippets(page, **names):
    for snippet in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(snippet, names)
    return names


def test_the_readme():
    blurred, sharp = photograph(scene(), bpnp.psf.gaussian(1.6))
    assert psnr(run_snippets("README.md", image=blurred)["sharp"], sharp) > psnr(blurred, sharp) + 2


def test_the_api_page(tmp_path):
    torch.save({"model.0.weight": torch.zeros(1, 1, 3, 3)}, tmp_path / "identity.pth")
    image, y = photograph(scene())[0], torch.rand(1, 1, 16, 16)
    names = run_snippets("docs/api.md", image=image, psf=HOOK, y=y, checkpoint=tmp_path / "identity.pth")
    assert np.array_equal(names["result"].image, names["sharp"])
    assert names["residual"] < 0.5


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
