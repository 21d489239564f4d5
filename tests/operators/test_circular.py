import warnings

import numpy as np
import pytest
import torch

import bpnp_cuda as bpnp
from bpnp_cuda.operators.circular import CircularBlur

PSF = torch.tensor([[0.1, 0.5, 0.0], [0.1, 0.1, 0.2]])


def test_the_adjoint_passes_the_dot_product_test():
    blur, (x, y) = CircularBlur(PSF[None, None], (9, 15)), torch.rand(2, 1, 2, 9, 15)
    assert (blur.forward(x) * y).sum().item() == pytest.approx((x * blur.adjoint(y)).sum().item(), rel=1e-5)


def test_later_changes_to_y_and_the_psf_are_not_seen():
    psf, (x, y) = PSF.clone(), torch.rand(2, 1, 1, 8, 8)
    expected, step = bpnp.BackProjection(psf, y).step(x)[0], bpnp.BackProjection(psf, y).step
    y.zero_(), psf.zero_()
    assert torch.equal(step(x)[0], expected)


def test_gradients_come_from_the_twin_with_one_warning():
    def step(x, y, psf, epsilon):
        return bpnp.BackProjection(psf, y).step(x, epsilon, 1.3)

    inputs = [*torch.rand(2, 1, 1, 4, 5), PSF, torch.tensor(0.1)]
    with pytest.warns(RuntimeWarning, match="twins") as caught:
        assert torch.autograd.gradcheck(step, [tensor.double().requires_grad_() for tensor in inputs])
    assert len(caught) == 1


def test_a_plan_first_used_for_inference_still_gives_gradients():
    x, y = torch.rand(2, 1, 1, 8, 8)
    step = bpnp.BackProjection(PSF, y).step
    with bpnp.backend("torch"):
        with torch.inference_mode():
            step(x)
        step(x.requires_grad_())[0].sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 0.05 / 1.05))


def test_half_types_run_natively_and_come_back():
    x, y = torch.rand(2, 1, 1, 8, 8).half()
    with warnings.catch_warnings(action="error"):
        ours = bpnp.BackProjection(PSF, y).step(x)[0]
    torch.testing.assert_close(ours, bpnp.BackProjection(PSF, y.float()).step(x.float())[0].half())


def test_it_compiles_into_one_graph():
    x, y = torch.rand(2, 2, 3, 16, 18)
    step, net = bpnp.BackProjection(PSF, y).step, bpnp.DnCNN(depth=3, width=8).requires_grad_(False)

    def iteration(x):
        return net(step(x, 0.1, 1.5)[0])

    assert torch.equal(torch.compile(iteration, backend="aot_eager", fullgraph=True)(x), iteration(x))


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (torch.zeros(2, 1, 8, 9), {}, r"x is \(2, 1, 8, 9\)"),
        (torch.zeros(8, 8), {}, r"\(N, C, H, W\)"),
        (torch.zeros(2, 1, 8, 8, dtype=torch.uint8), {}, "floating-point"),
        (torch.zeros(2, 1, 8, 8), {"epsilon": -1}, "epsilon is -1"),
        (torch.zeros(2, 1, 8, 8), {"epsilon": torch.tensor([1, np.nan])}, "epsilon is nan"),
        (torch.zeros(2, 1, 8, 8), {"eta": torch.ones(3)}, "eta has shape"),
    ],
)
def test_bad_steps_are_named(x, options, message):
    with pytest.raises(ValueError, match=message):
        bpnp.BackProjection(PSF, torch.zeros(2, 1, 8, 8)).step(x, **options)


def test_nan_in_y_is_named():
    with pytest.raises(ValueError, match="y has 64 NaN"):
        bpnp.BackProjection(PSF, torch.full((1, 1, 8, 8), torch.nan))
