"""What only a real GPU can show: streams, graphs, CuPy and sizes past 2³¹."""

import contextlib
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pictures import HOOK, photograph, psnr, scene

import bpnp_cuda as bpnp
from bpnp_cuda import graphs
from bpnp_cuda.bench.kernels import dncnn, step

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
BLURRED, SHARP = photograph(scene(96, 110))
DELAY = 200_000_000  # cycles, to keep a stream busy while the host runs ahead


def on_gpu(picture, device="cuda"):
    return torch.from_numpy(picture).float().permute(2, 0, 1).to(device)


def assert_close(ours, expected):
    assert (ours.cpu() - expected.cpu()).abs().max() < 5e-3


@contextlib.contextmanager
def counting_waits():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield lambda: sum("called a synchronizing" in str(warning.message) for warning in caught)
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("index", range(torch.cuda.device_count()))
@pytest.mark.parametrize("noise", [0.01, None])
def test_each_gpu_is_as_good_as_the_processor(index, noise):
    ours = bpnp.deblur(BLURRED, HOOK, noise=noise, device=f"cuda:{index}")
    assert abs(psnr(ours, SHARP) - psnr(bpnp.deblur(BLURRED, HOOK, noise=noise), SHARP)) < 0.02
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "float16", "float64"])
def test_each_type(dtype):
    picture = (200 * BLURRED.clip(0, 1)).astype(dtype)
    ours, expected = bpnp.deblur(picture, HOOK, device="cuda"), bpnp.deblur(picture, HOOK)
    assert ours.dtype == expected.dtype
    assert np.abs(ours.astype(float) - expected).max() <= 1


@pytest.mark.parametrize("boundary", ["unknown", "circular"])
@pytest.mark.parametrize("noise", [0.01, None])
def test_a_repeated_deblur_is_a_graph_and_one_wait(boundary, noise, monkeypatch):
    captures, capture = [], graphs.capture
    monkeypatch.setattr(graphs, "capture", lambda *arguments: captures.append(1) or capture(*arguments))
    plan, pictures = bpnp.Deblurrer(HOOK, boundary=boundary, noise=noise), [on_gpu(BLURRED**2), on_gpu(BLURRED)]
    results = [plan(picture) for picture in pictures]
    with counting_waits() as waits:
        results += [plan(picture) for picture in pictures]
        assert waits() == len(pictures)
    assert len(captures) == 1
    for picture, result in zip(2 * pictures, results, strict=True):
        assert_close(result, bpnp.deblur(picture, HOOK, boundary=boundary, noise=noise))
    pictures[0][0, 0, 0] = torch.nan
    with pytest.raises(ValueError, match="1 NaN"):
        plan(pictures[0])


def test_threads_share_a_graph():
    plan, pictures = bpnp.Deblurrer(HOOK, noise=0.01), [on_gpu(BLURRED + i / 10) for i in range(8)]
    expected = [plan(picture) for picture in pictures]
    with ThreadPoolExecutor(4) as pool:
        for ours, alone in zip(pool.map(plan, pictures), expected, strict=True):
            assert_close(ours, alone)


def test_the_ops_follow_the_current_stream_and_can_be_captured():
    x = on_gpu(BLURRED[:80, :96])[None].contiguous()
    net = bpnp.DnCNN(3, 4, precision="reduced").cuda().requires_grad_(False)
    project, denoise = bpnp.BackProjection(HOOK, x.flip(2)), bpnp.NLM()

    def job(x):
        return [denoise(net(project.step(x)[0]), 0.1)]

    (expected,), late = job(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()), counting_waits() as waits:
        torch.cuda._sleep(DELAY)
        (ours,) = job(late.copy_(x))
        assert waits() == 0
    torch.cuda.synchronize()
    assert torch.equal(ours, expected)
    replay, (replayed,) = graphs.capture(job, [late.zero_()])
    late.copy_(x)
    replay()
    assert torch.equal(replayed, expected)


def test_cupy_comes_back_as_cupy_on_its_own_stream():
    cupy = pytest.importorskip("cupy")
    expected, source = bpnp.deblur(BLURRED, HOOK, device="cuda"), cupy.asarray(BLURRED)
    late = cupy.zeros_like(source)
    cupy.cuda.Device().synchronize()
    side = torch.cuda.Stream()  # from torch's pool, so that it outlives the test
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY)
    with cupy.cuda.ExternalStream(side.cuda_stream):
        late[...] = source
        ours = bpnp.deblur(late, HOOK)
        assert isinstance(ours, cupy.ndarray)
        assert np.abs(ours.get() - expected).max() < 5e-3
        assert isinstance(bpnp.denoise_nl_means(late, channel_axis=-1), cupy.ndarray)


def test_tensors_on_different_devices_are_named():
    x = torch.rand(1, 3, 16, 16)
    with pytest.raises(ValueError, match="cuda:0"):
        bpnp.DnCNN(3, 2, 8).requires_grad_(False)(x.cuda())
    with pytest.raises(ValueError, match="cuda:0"):
        bpnp.BackProjection(HOOK, x).step(x.cuda())


def test_a_batch_that_does_not_fit_is_split():
    batch = torch.rand(64, 3, 500, 500)
    expected = bpnp.deblur(batch[-1:], HOOK, noise=0.1, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties(0).total_memory)
    try:
        assert_close(bpnp.deblur(batch, HOOK, noise=0.1, device="cuda")[-1:], expected)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_over_two_to_the_31_elements():
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < 48e9:
        pytest.skip("needs 48 GB on the GPU")
    x = torch.rand(2050, 1, 1024, 1024, device="cuda")
    net = bpnp.DnCNN(1, 2, 8, precision="reduced").cuda().requires_grad_(False)
    for job in (lambda x: bpnp.BackProjection(HOOK, x).step(x)[0], net, lambda x: bpnp.NLM(3, 1)(x, 0.3)):
        assert torch.equal(job(x)[-1:], job(x[-1:]))


@pytest.mark.parametrize(
    ("kernel", "peer"), [(step, "torch.fft"), (step, "CuPy, fused"), (dncnn, "cuDNN fp16"), (dncnn, "TensorRT fp16")]
)
def test_a_peer_does_the_same_job(kernel, peer):
    case = kernel.case((2, 3, 20, 24), torch.device("cuda", 0))
    try:
        result = case.peers[peer]()()
    except ImportError:
        pytest.skip(f"{peer} is not installed")
    theirs = torch.from_dlpack(result[0]) if kernel is step else result
    assert (theirs - case.ours()).abs().max() < (1e-4 if kernel is step else 5e-2)
