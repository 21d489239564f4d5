"""The peers that run on a GPU. All queue their work on the default stream, where the timer's events are."""

import copy

import numpy as np
import torch
from torch import Tensor

from bpnp_cuda.bench import runtimes
from bpnp_cuda.bench.measure import Run
from bpnp_cuda.denoisers.dncnn import DnCNN

THREADS = 256
BINS_PER_THREAD = 8

# The whole step between the FFTs, in one pass: the filter, the inverse FFT's scale and Parseval's sum.
FUSED_STEP = """
#include <cupy/complex.cuh>

extern "C" __global__ void fused_step(complex<float>* x, const complex<float>* h, const complex<float>* y,
                                      float* energy, int bins, int width, int channels, float epsilon, float scale) {
  const long long start = (long long)blockIdx.x * bins;
  float sum = 0;
  for (int i = blockIdx.y * blockDim.x + threadIdx.x; i < bins; i += gridDim.y * blockDim.x) {
    const complex<float> value = x[start + i], transfer = h[i], misfit = transfer * value - y[start + i];
    const int column = i % (width / 2 + 1);
    sum += norm(misfit) * (column == 0 || 2 * column == width ? 1.0f : 2.0f);
    x[start + i] = (value - conj(transfer) * misfit / (norm(transfer) + epsilon)) * scale;
  }
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffff, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(energy + blockIdx.x / channels, sum * scale);
}
"""


def step_in_cupy(x: Tensor, transfer: Tensor, observed: Tensor, *, epsilon: float) -> Run:
    """cuFFT around one hand-written kernel, for a transfer function that all planes share."""
    import cupy
    import cupyx.scipy.fft

    cupy.cuda.Device(x.device.index).use()
    kernel = cupy.RawKernel(FUSED_STEP, "fused_step")
    images, channels, height, width = x.shape
    bins = transfer.numel()
    grid = (images * channels, -(-bins // (THREADS * BINS_PER_THREAD)))
    numbers = (*map(np.int32, (bins, width, channels)), *map(np.float32, (epsilon, 1 / (height * width))))
    pixels, *spectra = (cupy.from_dlpack(tensor.contiguous()) for tensor in (x, transfer, observed))

    def run() -> object:
        spectrum, energy = cupy.ascontiguousarray(cupyx.scipy.fft.rfft2(pixels)), cupy.zeros(images, cupy.float32)
        kernel(grid, (THREADS,), (spectrum, *spectra, energy, *numbers))
        return cupyx.scipy.fft.irfft2(spectrum, (height, width), norm="forward", overwrite_x=True), cupy.sqrt(energy)

    return run


def in_cudnn(net: DnCNN, x: Tensor) -> Run:
    torch.backends.cudnn.benchmark = True  # it picks its fastest algorithm
    return runtimes.in_torch(copy.deepcopy(net).half(), x.half())


def in_cudnn_compiled(net: DnCNN, x: Tensor) -> Run:
    return torch.compile(in_cudnn(net, x), dynamic=False)


def in_tensorrt(net: DnCNN, x: Tensor) -> Run:
    import tensorrt

    logger = tensorrt.Logger(tensorrt.Logger.ERROR)
    builder = tensorrt.Builder(logger)
    network = builder.create_network(1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = tensorrt.OnnxParser(network, logger)
    if not parser.parse(runtimes.as_onnx(copy.deepcopy(net).half(), x)):
        raise RuntimeError(f"TensorRT cannot read the network: {parser.get_error(0)}")
    runtime = tensorrt.Runtime(logger)
    engine = runtime.deserialize_cuda_engine(builder.build_serialized_network(network, builder.create_builder_config()))
    context = engine.create_execution_context()
    arrays = {"x": x.half().contiguous(), "y": x.new_empty(x.shape, dtype=torch.float16)}

    def run(_kept_alive: object = (logger, runtime, engine)) -> Tensor:
        for name, array in arrays.items():
            context.set_tensor_address(name, array.data_ptr())
        context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
        return arrays["y"]

    return run
