"""DnCNN-20 with random weights: float32 on CPUs, 16 bits on GPUs. Its rate counts direct convolution's operations."""

from functools import partial

import torch
from torch import nn

from bpnp_cuda.bench import gpu_peers, runtimes
from bpnp_cuda.bench.measure import Case, Shape
from bpnp_cuda.denoisers.dncnn import DnCNN

SHAPES = [(1, 3, 256, 256), (1, 3, 321, 481)]
GPU_SHAPES = [(8, 3, 512, 512), (1, 3, 321, 481)]
PEERS = {
    "torch": runtimes.in_torch,
    "onnxruntime": runtimes.in_onnxruntime,
    "openvino": runtimes.in_openvino,
    "ncnn": runtimes.in_ncnn,
}
GPU_PEERS = {
    "cuDNN fp16": gpu_peers.in_cudnn,
    "cuDNN fp16, compiled": gpu_peers.in_cudnn_compiled,
    "TensorRT fp16": gpu_peers.in_tensorrt,
}


def case(shape: Shape, device: torch.device) -> Case:
    x = torch.rand(shape, device=device)
    net = DnCNN(shape[1], precision="reduced" if x.is_cuda else "float32").requires_grad_(False).to(device)
    weights = [parameter for parameter in net.parameters() if parameter.ndim == 4]
    for weight in weights:  # the default would shrink the signal, and the error with it
        nn.init.kaiming_normal_(weight)
    return Case(
        ours=partial(net, x),
        peers={name: partial(build, net, x) for name, build in (GPU_PEERS if x.is_cuda else PEERS).items()},
        twin=(lambda: net(x.double())) if x.is_cuda else None,  # in float32 it would use TF32
        work=2 * sum(weight.numel() for weight in weights) * x[:, 0].numel() / 1e9,
        unit="GFLOP/s",
    )
