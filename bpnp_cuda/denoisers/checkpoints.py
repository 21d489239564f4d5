"""Reads other projects' DnCNN checkpoints."""

import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor


class Layout(NamedTuple):
    modules: str  # a pattern for the names of its convolutions and batch norms
    slope: float
    skip: int
    clamp: bool = False
    batch_norm_epsilon: float = 1e-5


_NAMED = r"in_conv|conv_list\.\d+|out_conv"
LAYOUTS = {
    "kair-dncnn": Layout(r"model\.\d+", slope=0.0, skip=-1, batch_norm_epsilon=1e-4),
    "deepinv": Layout(_NAMED, slope=0.0, skip=1),
    "pesquet": Layout(_NAMED, slope=0.01, skip=1, clamp=True),
    "ryu": Layout(r"dncnn\.\d+", slope=0.0, skip=-1),
}
_BATCH_NORM = {"weight", "bias", "running_mean", "running_var"}


def _load_tensors(path: Path) -> Mapping[str, Tensor]:
    with path.open("rb") as file:
        try:
            if path.suffix.lower() == ".safetensors":
                state = safetensors.torch.load(file.read())
            else:
                state = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file raises nearly any type
            if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
                raise ValueError(
                    f"path {str(path)!r} holds a pickled module or other objects, and loading those can run code; "
                    "where it was trained, export its weights with torch.save(module.state_dict(), path)"
                ) from None
            raise ValueError(f"path {str(path)!r} is cut short or is not a checkpoint; fetch the file again") from error
    if isinstance(state, Mapping):
        state = state.get("state_dict", state)  # type: ignore[assignment]
    if not (isinstance(state, Mapping) and state and all(isinstance(value, Tensor) for value in state.values())):
        raise ValueError(
            f"path {str(path)!r} is not one network's weights; save them with torch.save(module.state_dict(), path)"
        )
    return state


def _position(module: str) -> float:
    return {"in_conv": -1, "out_conv": torch.inf}.get(module) or int(module.rpartition(".")[2])


def read_checkpoint(path: str | os.PathLike[str], layout: str) -> list[tuple[Tensor, Tensor | None]]:
    """Each convolution's float32 weight and bias, with the batch norm after it folded in."""
    if layout not in LAYOUTS:
        raise ValueError(f"layout {layout!r} is unknown; use one of {', '.join(LAYOUTS)}")

    def refusal(cause: str, fix: str = "check that it is a DnCNN of that layout") -> ValueError:
        return ValueError(f"path {str(path)!r} does not fit layout={layout!r}: {cause}; {fix}")

    modules: dict[str, dict[str, Tensor]] = {}
    for key, tensor in _load_tensors(Path(path)).items():
        module, _, field = str(key).removeprefix("module.").rpartition(".")
        if not re.fullmatch(LAYOUTS[layout].modules, module):
            others = [repr(name) for name, other in LAYOUTS.items() if re.fullmatch(other.modules, module)]
            raise refusal(
                f"it has the key {key!r}", f"try layout={' or '.join(others)}" if others else "no layout has it"
            )
        if field != "num_batches_tracked":
            modules.setdefault(module, {})[field] = tensor.detach().double()

    layers: list[tuple[Tensor, Tensor]] = []
    for name in sorted(modules, key=_position):
        fields = modules[name]
        shape = fields["weight"].shape if "weight" in fields else torch.Size()
        fits = all(tensor.shape == shape[:1] for field, tensor in fields.items() if field != "weight")
        follows = not layers or len(layers[-1][0]) in shape[:2][-1:]
        if fits and follows and shape[2:] == (3, 3) and fields.keys() <= {"weight", "bias"}:
            layers.append((fields["weight"], fields.get("bias", torch.zeros(shape[0]))))
        elif fits and follows and layers and len(shape) == 1 and fields.keys() == _BATCH_NORM:
            scale = fields["weight"] / (fields["running_var"] + LAYOUTS[layout].batch_norm_epsilon).sqrt()
            weight, bias = layers[-1]
            layers[-1] = weight * scale.view(-1, 1, 1, 1), (bias - fields["running_mean"]) * scale + fields["bias"]
        else:
            raise refusal(f"{name} is not a 3×3 convolution or batch norm that fits the layer before it")
    if not layers or layers[0][0].shape[1] != len(layers[-1][0]):
        raise refusal("its input and output have different numbers of channels")
    if not all(tensor.float().isfinite().all() for layer in layers for tensor in layer):
        raise refusal("some weights are NaN or infinite", "export them again from before training diverged")
    return [(weight.float().contiguous(), bias.float()) for weight, bias in layers]
