"""A DnCNN, `x + net(x)`, built in each inference runtime: float32, a fixed shape, torch's thread count."""

import copy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from bpnp_cuda.bench.measure import Run
from bpnp_cuda.denoisers.dncnn import DnCNN


def _layers(net: DnCNN) -> list[tuple[np.ndarray, np.ndarray, bool]]:
    """Each weight and bias, and whether an activation follows."""
    arrays = [tensor.cpu().numpy() for tensor in net.state_dict().values()]
    return [(arrays[i], arrays[i + 1], i + 2 < len(arrays)) for i in range(0, len(arrays), 2)]


def torch_stack(net: DnCNN) -> nn.Module:
    """A channels-last copy of the layers, without the skip."""
    modules = [module for conv in copy.deepcopy(net.convs) for module in (conv, nn.LeakyReLU(net.slope, inplace=True))]
    return nn.Sequential(*modules[:-1]).to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def in_torch(net: DnCNN, x: Tensor) -> Run:
    stack, x = torch_stack(net), x.contiguous(memory_format=torch.channels_last)
    return lambda: x + stack(x)


def in_openvino(net: DnCNN, x: Tensor) -> Run:
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]  # or importing it reports usage
    import openvino
    import openvino.opset13 as ops

    h = source = ops.parameter(list(x.shape), np.float32)
    for weight, bias, activated in _layers(net):
        h = ops.add(ops.convolution(h, weight, [1, 1], [1, 1], [1, 1], [1, 1]), bias.reshape(1, -1, 1, 1))
        h = ops.prelu(h, np.array([net.slope], np.float32)) if activated else h
    options = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    model = openvino.Core().compile_model(openvino.Model([ops.add(source, h)], [source]), "CPU", options)
    request = model.create_infer_request()
    return lambda: request.infer([x.numpy()], share_inputs=True, share_outputs=True)[0]


def as_onnx(net: DnCNN, x: Tensor) -> bytes:
    """The model, from "x" to "y", in the type of its weights."""
    from onnx import helper, numpy_helper

    nodes, constants, h = [], [], "x"
    for i, (weight, bias, activated) in enumerate(_layers(net)):
        constants += [numpy_helper.from_array(weight, f"weight{i}"), numpy_helper.from_array(bias, f"bias{i}")]
        nodes.append(helper.make_node("Conv", [h, f"weight{i}", f"bias{i}"], [h := f"conv{i}"], pads=[1] * 4))
        if activated:
            nodes.append(helper.make_node("LeakyRelu", [h], [h := f"relu{i}"], alpha=net.slope))
    nodes.append(helper.make_node("Add", ["x", h], ["y"]))
    source, result = (helper.make_tensor_value_info(name, constants[0].data_type, x.shape) for name in "xy")
    graph = helper.make_graph(nodes, "dncnn", [source], [result], constants)
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def in_onnxruntime(net: DnCNN, x: Tensor) -> Run:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(as_onnx(net, x), options, providers=["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x.numpy()})[0]


def in_ncnn(net: DnCNN, x: Tensor) -> Run:
    import ncnn

    lines, weights = ["Input x 0 1 x", "Split split 1 2 x skip h0"], b""
    for i, (weight, bias, activated) in enumerate(_layers(net)):
        activation = f" 9=2 -23310=1,{net.slope:e}" if activated else ""
        lines.append(f"Convolution conv{i} 1 1 h{i} h{i + 1} 0={len(weight)} 1=3 4=1 5=1 6={weight.size}{activation}")
        weights += bytes(4) + weight.tobytes() + bias.tobytes()  # four zero bytes mean float32
    lines.append(f"BinaryOp add 2 1 skip h{len(net.convs)} y")
    model = ncnn.Net()
    model.opt.num_threads = torch.get_num_threads()
    model.opt.use_vulkan_compute = model.opt.use_bf16_storage = False
    model.opt.use_fp16_storage = model.opt.use_fp16_packed = model.opt.use_fp16_arithmetic = False
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "param").write_text("\n".join(["7767517", f"{len(lines)} {len(lines) + 1}", *lines, ""]))
        Path(folder, "bin").write_bytes(weights)
        model.load_param(f"{folder}/param")
        model.load_model(f"{folder}/bin")
    images = [ncnn.Mat(image.numpy()).clone() for image in x]

    def denoise(image: object) -> np.ndarray:
        with model.create_extractor() as extractor:
            extractor.input("x", image)
            return np.array(extractor.extract("y")[1])

    return lambda: [denoise(image) for image in images]
