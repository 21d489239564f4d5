"""DnCNN-20 in float32, with random weights. Its rate counts the operations of direct convolution."""

from functools import partial

import torch
from torch import nn

from bpnp_cuda.bench import runtimes
from bpnp_cuda.bench.measure import Case, Shape
from bpnp_cuda.denoisers.dncnn import DnCNN

SHAPES = [(1, 3, 256, 256), (1, 3, 321, 481)]
PEERS = {
    "torch": runtimes.in_torch,
    "onnxruntime": runtimes.in_onnxruntime,
    "openvino": runtimes.in_openvino,
    "ncnn": runtimes.in_ncnn,
}


def case(shape: Shape, device: torch.device) -> Case:
    net, x = DnCNN(shape[1]).requires_grad_(False).to(device), torch.rand(shape, device=device)
    weights = [parameter for parameter in net.parameters() if parameter.ndim == 4]
    for weight in weights:  # the default would shrink the signal, and the error with it
        nn.init.kaiming_normal_(weight)
    return Case(
        ours=partial(net, x),
        peers={name: partial(build, net, x) for name, build in PEERS.items()},
        work=2 * sum(weight.numel() for weight in weights) * x[:, 0].numel() / 1e9,
        unit="GFLOP/s",
    )
