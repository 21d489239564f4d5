"""The training loop: first as a denoiser, then through the iteration. Seeded and resumable."""

import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from bpnp_cuda.training.losses import deblurring_loss, denoising_loss
from bpnp_cuda.training.muon import muon_step
from bpnp_cuda.training.network import Trainee
from bpnp_cuda.training.scenes import Scenes

CHECKPOINT_VERSION = 1
CHECKPOINT_EVERY = 200


@dataclass(frozen=True)
class Recipe:
    channels: int = 3
    depth: int = 12
    width: int = 64
    iterations: int = 8
    denoiser_steps: int = 10_000
    solver_steps: int = 24_000
    batch: int = 1
    seed: int = 0


def _rate(step: int, steps: int) -> float:
    """A share of the peak: a short warm-up, a plateau, then down to zero over the last 60%."""
    return min((step + 1) / 100, 1, (1 - step / steps) / 0.6)


class Trainer:
    def __init__(self, recipe: Recipe, data: Path, device: torch.device) -> None:
        self.recipe, self.step = recipe, 0
        self.scenes = Scenes(data, recipe.channels, recipe.seed)
        with torch.random.fork_rng([]):
            torch.manual_seed(recipe.seed)
            self.trainee = net = Trainee(recipe.channels, recipe.depth, recipe.width, recipe.iterations).to(device)
        self.velocity = torch.zeros_like(net.body)
        self.adam = torch.optim.Adam([{"params": [net.first, net.bias, net.last]}, {"params": [net.corrections]}])
        self.dtype = torch.bfloat16

    def advance(self) -> float:
        recipe, net = self.recipe, self.trainee
        rng = np.random.default_rng([recipe.seed, self.step])
        if self.step < recipe.denoiser_steps:
            peak, share = 2e-3, _rate(self.step, recipe.denoiser_steps)
            loss = denoising_loss(net.layers(self.dtype), self.scenes, rng, recipe.batch)
        else:
            peak, share = 6e-4, _rate(self.step - recipe.denoiser_steps, recipe.solver_steps)
            loss = deblurring_loss(net.layers(self.dtype), net.corrections, self.scenes, rng, recipe.batch)
        net.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 5.0, error_if_nonfinite=True)
        for group, rate in zip(self.adam.param_groups, (peak, 4e-3), strict=True):
            group["lr"] = rate * share
        self.adam.step()
        muon_step(net.body, net.body.grad, self.velocity, peak * share)
        self.step += 1
        return -10 * loss.item() / math.log(10)

    def save(self, path: Path) -> None:
        tensors = {f"trainee.{name}": value for name, value in self.trainee.state_dict().items()}
        for index, state in self.adam.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": value for name, value in state.items()}
        tensors["velocity"] = self.velocity
        meta = {
            "format": "bpnp-checkpoint",
            "version": "1",
            "step": str(self.step),
            "recipe": json.dumps(asdict(self.recipe)),
        }
        save_file(tensors, str(path) + ".part", meta)
        os.replace(str(path) + ".part", path)

    def resume(self, path):
        with safe_open(path, "pt") as f:
            t = {k: f.get_tensor(k) for k in f.keys()}
            self.step = int(f.metadata()["step"])
        self.trainee.load_state_dict({k[8:]: v for k, v in t.items() if k.startswith("trainee.")})
        self.velocity = t["velocity"]
        sd = self.adam.state_dict()
        for k, v in t.items():
            if k.startswith("adam."):
                _, i, n = k.split(".")
                sd["state"].setdefault(int(i), {})[n] = v
        self.adam.load_state_dict(sd)
