"""Trains the default method: first its network as a denoiser, then all of it through the iteration.

Each step's randomness comes from the seed and the step's number, so a resumed run equals an unbroken one.
"""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from bpnp_cuda.denoisers.model_file import load_model, read_versioned, save_model, write_versioned
from bpnp_cuda.ops.native import backend
from bpnp_cuda.training.losses import deblurring_loss, denoising_loss
from bpnp_cuda.training.muon import muon_step
from bpnp_cuda.training.network import WIRING, Trainee
from bpnp_cuda.training.recipe import Recipe
from bpnp_cuda.training.scenes import Scenes

CHECKPOINT_FORMAT = ("bpnp-checkpoint", 1)
CHECKPOINT_EVERY = 200
DENOISER_RATE, SOLVER_RATE, SCHEDULE_RATE = 2e-3, 6e-4, 4e-3


def _share_of_peak(step: int, steps: int) -> float:
    """A short warm-up, a plateau, then down to zero over the last 60%."""
    return min((step + 1) / 100, 1, (1 - step / steps) / 0.6)


def _fastest_type(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is ten times slower than float32."""
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float32
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


class Trainer:
    """A run that ends by writing `output`. It picks up from the checkpoint beside that, if there is one."""

    def __init__(self, recipe: Recipe, data: Path, output: Path, start: Path | None, device: torch.device) -> None:
        self.recipe, self.output, self.step = recipe, output, 0
        self.checkpoint = output.with_name(output.name + ".checkpoint")
        origin = ["--start", start.name] if start else []
        self.command = shlex.join(["bpnp", "train", data.resolve().name, *recipe.options(), *origin])
        if output.exists() and not self.checkpoint.exists():
            raise ValueError(f"output {str(output)!r} exists already; choose another name, or delete it")

        self._scenes, self._dtype = Scenes(data, recipe.channels, recipe.seed), _fastest_type(device)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(recipe.seed)
            net = self._trainee = Trainee(recipe.channels, recipe.depth, recipe.width, recipe.iterations).to(device)
        self._velocity = torch.zeros_like(net.body)
        self._adam = torch.optim.Adam([{"params": [net.first, net.bias, net.last]}, {"params": [net.corrections]}])
        if self.checkpoint.exists():
            self._resume()
        elif start:
            net.start_from(load_model(start))

    def run(self) -> Iterator[float]:
        """Trains to the end, yielding each step's PSNR."""
        self.output.parent.mkdir(parents=True, exist_ok=True)
        self._save_checkpoint()  # a folder that cannot be written should show now
        while self.step < self.recipe.steps:
            with backend("torch"):
                psnr = self._advance()
            if self.step % CHECKPOINT_EVERY == 0 or self.step == self.recipe.steps:
                self._save_checkpoint()
            yield psnr
        save_model(self.output, self._trainee.layers(), WIRING, self._trainee.corrections, self.command)

    def _advance(self) -> float:
        recipe, net = self.recipe, self._trainee
        rng, layers = np.random.default_rng([recipe.seed, self.step]), net.layers(self._dtype)
        if self.step < recipe.denoiser_steps:
            peak, share = DENOISER_RATE, _share_of_peak(self.step, recipe.denoiser_steps)
            loss = denoising_loss(layers, self._scenes, rng, recipe.batch)
        else:
            peak, share = SOLVER_RATE, _share_of_peak(self.step - recipe.denoiser_steps, recipe.solver_steps)
            loss = deblurring_loss(layers, net.corrections, self._scenes, rng, recipe.batch)
        net.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(net.parameters(), 5.0, error_if_nonfinite=True)
        for group, rate in zip(self._adam.param_groups, (peak, SCHEDULE_RATE), strict=True):
            group["lr"] = rate * share
        self._adam.step()
        muon_step(net.body, self._velocity, peak * share)
        self.step += 1
        return -10 * loss.item() / math.log(10)

    def _save_checkpoint(self) -> None:
        tensors = {f"trainee.{name}": value for name, value in self._trainee.state_dict().items()}
        for index, state in self._adam.state_dict()["state"].items():
            tensors |= {f"adam.{index}.{name}": value for name, value in state.items()}
        tensors["velocity"] = self._velocity
        write_versioned(self.checkpoint, *CHECKPOINT_FORMAT, tensors, step=str(self.step), command=self.command)

    def _resume(self) -> None:
        tensors, metadata = read_versioned(self.checkpoint, *CHECKPOINT_FORMAT)
        if metadata["command"] != self.command:
            raise ValueError(
                f"{str(self.checkpoint)!r} is from another run, `{metadata['command']}`; "
                "repeat its options, or choose another output"
            )
        self.step = int(metadata["step"])
        self._velocity.copy_(tensors["velocity"])
        self._trainee.load_state_dict({name: tensors[f"trainee.{name}"] for name in self._trainee.state_dict()})
        adam = self._adam.state_dict()
        for key, value in tensors.items():
            if key.startswith("adam."):
                _, index, name = key.split(".")
                adam["state"].setdefault(int(index), {})[name] = value
        self._adam.load_state_dict(adam)
