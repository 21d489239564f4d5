import numpy as np
import scipy.signal
import torch
from pictures import HOOK

from bpnp_cuda.operators.unseen_border import UnseenBorderBlur, reach


def test_repeated_steps_reach_the_dense_solution(monkeypatch):
    monkeypatch.setattr("bpnp_cuda.operators.unseen_border.MOST_CG_ITERATIONS", (20, 20))
    blur, y = UnseenBorderBlur(torch.from_numpy(HOOK)[None, None], (7, 10)), torch.rand(1, 1, 7, 10)
    data = blur.observe(y, torch.zeros(1), (slice(None), slice(None)))
    x = torch.rand_like(data.first_guess())
    # Each column is the full convolution of one canvas pixel, cropped to the frame.
    (top, _), (left, _) = blur.padding
    impulses = np.eye(x.numel()).reshape(-1, *x.shape[2:])
    full = scipy.signal.fftconvolve(impulses, HOOK[None], axes=(1, 2))
    matrix = full[:, top + 2 : top + 9, left + 3 : left + 13].reshape(x.numel(), -1).T
    misfit = matrix @ x.numpy().ravel() - y.numpy().ravel()
    expected = x.numpy().ravel() - 1.2 * matrix.T @ np.linalg.solve(matrix @ matrix.T + 0.02 * np.eye(70), misfit)
    for _ in range(2):
        ours, residual = data.step(x, torch.tensor([0.02]), torch.tensor([1.2]))
    assert np.abs(ours.numpy().ravel() - expected).max() < 1e-4
    assert abs(residual.item() - np.linalg.norm(misfit)) < 1e-4


def test_reach_leaves_out_zero_padding():
    assert reach(torch.from_numpy(np.pad(HOOK, 50))) == (2, 3)
