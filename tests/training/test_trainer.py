import dataclasses
import itertools

import numpy as np
import pytest
import skimage.data
import torch
from pictures import HOOK, photograph, psnr, scene
from PIL import Image
from safetensors.torch import load_file

import bpnp_cuda as bpnp
from bpnp_cuda.cli import main
from bpnp_cuda.training import trainer
from bpnp_cuda.training.recipe import Recipe

TINY = Recipe(depth=3, width=16, iterations=3, denoiser_steps=3, solver_steps=3)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    Image.fromarray(skimage.data.coffee()).save(folder / "coffee.PNG")
    return folder


def start(recipe, photos, output):
    return trainer.Trainer(recipe, photos, output, None, torch.device("cpu"))


@pytest.mark.parametrize("stop", [2, 5])
def test_a_resumed_run_equals_an_unbroken_one(photos, tmp_path, monkeypatch, stop):
    monkeypatch.setattr(trainer, "CHECKPOINT_EVERY", 2)
    list(start(TINY, photos, tmp_path / "whole").run())
    list(itertools.islice(start(TINY, photos, tmp_path / "broken").run(), stop))
    assert len(list(start(TINY, photos, tmp_path / "broken").run())) == 6 - stop // 2 * 2
    torch.testing.assert_close(load_file(tmp_path / "broken"), load_file(tmp_path / "whole"), atol=0, rtol=0)


def test_the_command_makes_models_that_deblur(photos, tmp_path):
    colour = dataclasses.replace(TINY, denoiser_steps=200)
    runs = {
        "colour": colour.options(),
        "grey": [*colour.options(), "--channels", "1", "--start", str(tmp_path / "colour")],
    }
    for name, options in runs.items():
        with pytest.raises(SystemExit, match=r"^0$"):
            main(["train", str(photos), "-o", str(tmp_path / name), *options])
        (blurred, sharp), method = (
            photograph(scene(colour=name == "colour"), noise=0.05),
            bpnp.methods.Fast(3, tmp_path / name),
        )
        untrained = bpnp.deblur(blurred, HOOK, method=bpnp.methods.Fast(3, denoiser=lambda x, sigma: x))
        assert psnr(bpnp.deblur(blurred, HOOK, method=method), sharp) > psnr(untrained, sharp) + 1
    with pytest.raises(ValueError, match="is for 1 channel"):
        bpnp.deblur(np.zeros((9, 9, 3)), HOOK, method=method)


def test_nothing_of_another_run_is_overwritten(photos, tmp_path):
    (tmp_path / "mine").write_text("precious")
    with pytest.raises(ValueError, match="exists already"):
        start(TINY, photos, tmp_path / "mine")
    next(start(TINY, photos, tmp_path / "model").run())
    with pytest.raises(ValueError, match="from another run"):
        start(dataclasses.replace(TINY, seed=1), photos, tmp_path / "model")
    with pytest.raises(ValueError, match="has no JPEG or PNG"):
        start(TINY, tmp_path, tmp_path / "other")
