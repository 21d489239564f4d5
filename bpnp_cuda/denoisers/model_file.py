"""The file that `bpnp train` writes: a float16 network, and the corrections to its schedule."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from bpnp_cuda.denoisers.dncnn import DnCNN
from bpnp_cuda.ops.conv_stack_twin import Layer, Wiring

MODEL_VERSION = 1
SHIPPED = {
    channels: Path(__file__).parents[1] / "weights" / f"fast-{name}.safetensors"
    for channels, name in ((1, "grey"), (3, "colour"))
}


class Model(NamedTuple):
    network: DnCNN
    corrections: Tensor
    channels: int


def write_versioned(path: Path, kind: str, version: int, tensors: Mapping[str, Tensor], **metadata: str) -> None:
    """Writes a safetensors file whole or not at all."""
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    with partial.open("wb") as file:
        file.write(safetensors.torch.save(tensors, {"format": kind, "version": str(version), **metadata}))
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read_versioned(path: Path, kind: str, version: int) -> tuple[dict[str, Tensor], dict[str, str]]:
    """The tensors and the metadata of a file of this kind and version."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"{str(path)!r} is cut short or is not a {kind} file; pass one that `bpnp train` wrote"
        ) from error
    if metadata.get("format") != kind:
        raise ValueError(f"{str(path)!r} is not a {kind} file; pass one that `bpnp train` wrote")
    if metadata.get("version") != str(version):
        raise ValueError(
            f"{str(path)!r} has format version {metadata.get('version')!r}, not {version}; upgrade bpnp_cuda"
        )
    return tensors, metadata


def save_model(path: Path, layers: Sequence[Layer], wiring: Wiring, corrections: Tensor, command: str) -> None:
    tensors = {f"weight.{index}": layer.weight.half() for index, layer in enumerate(layers)}
    tensors |= {f"bias.{index}": layer.bias.half() for index, layer in enumerate(layers) if layer.bias is not None}
    architecture = {
        "channels": len(layers[-1].weight) // wiring.shuffle**2,
        "depth": len(layers),
        "width": len(layers[0].weight),
        "slope": layers[0].slope,
        "skip": wiring.skip,
        "shuffle": wiring.shuffle,
    }
    tensors["corrections"] = corrections
    write_versioned(path, "bpnp-model", MODEL_VERSION, tensors, architecture=json.dumps(architecture), command=command)


def load_model(path: Path, precision: str = "float32") -> Model:
    with torch.inference_mode(False):
        stored, metadata = read_versioned(path, "bpnp-model", MODEL_VERSION)
        tensors = {name: tensor.float() for name, tensor in stored.items()}
        architecture = json.loads(metadata["architecture"])
        layers = [(tensors[f"weight.{i}"], tensors.get(f"bias.{i}")) for i in range(architecture["depth"])]
        # The first filters sum to zero, so that an offset passes through; rounding to float16 spoiled that.
        layers[0][0].sub_(layers[0][0].mean((1, 2, 3), keepdim=True))
    options = {name: architecture[name] for name in ("slope", "skip", "shuffle")}
    network = DnCNN.from_layers(layers, blind=False, precision=precision, **options)
    return Model(network, tensors["corrections"], architecture["channels"])
