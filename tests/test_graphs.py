"""What surrounds a capture, with no GPU. A trace stands in for the graph: it too keeps only the ops."""

import numpy as np
import pytest
import torch
from pictures import HOOK, photograph, scene
from torch.fx.experimental.proxy_tensor import make_fx

import bpnp_cuda as bpnp
from bpnp_cuda import graphs, restorer

PICTURES = [photograph(gain * scene(54, 56), noise=0.01 * gain**2, seed=gain)[0] + gain for gain in (1, 2, 3, 4)]
BRIEF = bpnp.methods.Fast(iterations=2)
# These make a GPU wait, or copy from the host, and so would spoil a capture.
FORBIDDEN = ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "unique", "repeat_interleave")


@pytest.fixture
def captured(monkeypatch):
    traces = []

    def capture(job, inputs):
        # Tracing refuses to read a value; and a tensor that is made with no device lands on the wrong one.
        with torch.device("meta"):
            traces.append(trace := make_fx(lambda *tensors: job(*tensors))(*inputs))
        outputs = [torch.empty_like(output) for output in trace(*inputs)]

        def replay():
            for fixed, new in zip(outputs, trace(*inputs), strict=True):
                fixed.copy_(new)

        return replay, outputs

    monkeypatch.setattr(graphs, "capture", capture)
    monkeypatch.setattr(graphs, "pays", lambda y: True)
    return traces


@pytest.mark.parametrize(("boundary", "noise"), [("unknown", None), ("circular", 0.02)])
def test_a_replay_follows_new_pictures(captured, boundary, noise):
    options = {"boundary": boundary, "noise": noise, "method": BRIEF}
    plan = bpnp.Deblurrer(HOOK, **options)
    with torch.inference_mode():
        results = [plan.solve(picture) for picture in PICTURES[:2]]
    results += [plan.solve(picture) for picture in PICTURES[2:]]
    (trace,) = captured
    assert [name for name in FORBIDDEN if name in trace.code] == []
    assert "meta" not in trace.code
    for picture, result in zip(PICTURES, results, strict=True):
        expected = bpnp.Deblurrer(HOOK, **options).solve(picture)
        for field in ("image", "noise", "residuals"):
            assert np.array_equal(getattr(result, field), getattr(expected, field))
    with pytest.raises(ValueError, match="NaN or infinite"):
        plan(np.where(PICTURES[0] > 1.5, np.nan, PICTURES[0]))


def test_only_a_repeated_job_of_ours_is_captured(captured):
    plan = bpnp.Deblurrer(HOOK, noise=0.02, method=BRIEF)
    for picture in (PICTURES[0], PICTURES[0].astype(np.float32), np.stack(PICTURES[:2]), PICTURES[0][1:]):
        plan(picture)
    theirs = bpnp.Deblurrer(HOOK, noise=0.02, method=bpnp.methods.Fast(2, denoiser=lambda x, sigma: x))
    for picture in PICTURES:
        theirs(picture)
    assert not captured


def test_a_failed_capture_warns_once_and_costs_only_speed(captured, monkeypatch):
    def fail(job, inputs):
        raise RuntimeError("operation not permitted when stream is capturing")

    monkeypatch.setattr(graphs, "capture", fail)
    plan = bpnp.Deblurrer(HOOK, noise=0.02, method=BRIEF)
    with pytest.warns(RuntimeWarning, match="graph capture failed") as caught:
        results = [plan(PICTURES[0]) for _ in range(3)]
    assert len(caught) == 1
    assert np.array_equal(results[0], results[2])


@pytest.mark.parametrize("room", [0, 1, 2])
def test_out_of_memory_splits_the_batch_before_it_gives_up(monkeypatch, room):
    batch = np.stack([*PICTURES, PICTURES[0]])[:, :20, :20]
    plan = bpnp.Deblurrer(HOOK, noise=[0.01, 0.02, 0.03, 0.04, 0.05], method=BRIEF)
    expected, restored, sizes = plan.solve(batch), restorer.Levels.restored, []

    def restore_if_it_fits(levels, x, dtype):  # the last allocation, after the residuals have been counted
        sizes.append(len(x))
        if len(x) > room:
            raise torch.OutOfMemoryError("no room")
        return restored(levels, x, dtype)

    monkeypatch.setattr(restorer.Levels, "restored", restore_if_it_fits)
    if room == 0:
        with pytest.raises(torch.OutOfMemoryError):
            plan(batch)
        return
    result = plan.solve(batch)
    assert sizes == ([5, 2, 1, 1, 1, 1, 1] if room == 1 else [5, 2, 2, 1])
    np.testing.assert_allclose(result.image, expected.image, atol=1e-4)
    np.testing.assert_allclose(result.residuals, expected.residuals, rtol=1e-4)


def test_one_picture_gets_another_try_without_what_was_kept(monkeypatch):
    plan, picture = bpnp.Deblurrer(HOOK, noise=0.02, method=BRIEF), PICTURES[0][:20, :20]
    expected, finish = plan(picture), restorer.Restorer.finish
    (kept,) = plan._restorers.values()

    def finish_unless_kept(self, *arguments):
        if self is kept:
            raise torch.OutOfMemoryError("no room")
        return finish(self, *arguments)

    monkeypatch.setattr(restorer.Restorer, "finish", finish_unless_kept)
    assert np.array_equal(plan(picture), expected)
