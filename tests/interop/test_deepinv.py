"""Against the real deepinv."""

import pytest
import torch
from skimage.restoration import denoise_nl_means

import bpnp_cuda as bpnp
from bpnp_cuda.acceleration import explain

dinv = pytest.importorskip("deepinv", reason="deepinv has its own environment; run `make test-deepinv`")
ours = bpnp.interop.deepinv

SIZE = (3, 21, 26)
PRODUCTS = ("A", "A_adjoint", "A_adjoint_A", "A_A_adjoint")


@pytest.fixture(autouse=True)
def _fuse_small_inputs_too(monkeypatch):
    monkeypatch.setattr("bpnp_cuda.acceleration.eligibility.LEAST_WORK", 0)


def psf(*shape):
    values = torch.rand(shape or (1, 1, 5, 4)) ** 4
    return values / values.sum((2, 3), keepdim=True)


def pair(name, *args, **options):
    return getattr(ours, name)(*args, **options), getattr(dinv.physics, name)(*args, **options)


def assert_close(actual, expected, atol=1e-5):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=0, equal_nan=True)


def assert_products_agree(physics, theirs, x, **changes):
    for product in PRODUCTS:
        assert_close(getattr(physics, product)(x, **changes), getattr(theirs, product)(x, **changes))


def native_calls(run):
    with torch.profiler.profile() as profile:
        run()
    return sum(event.name in ("bpnp::apply_filter", "bpnp::back_project") for event in profile.events())


@pytest.mark.parametrize("shape", [(1, 1, 5, 5), (1, 3, 4, 7), (2, 1, 1, 2), (2, 3, 21, 26)])
def test_blur_fft(shape):
    physics, theirs = pair("BlurFFT", SIZE, psf(*shape))
    x, y = torch.rand(2, 2, *SIZE)
    assert isinstance(physics, dinv.physics.BlurFFT)
    assert_products_agree(physics, theirs, x)
    for gamma in 0.3, 20, torch.tensor(2.0), torch.tensor([0.5, 9]).view(2, 1, 1, 1):
        assert_close(physics.prox_l2(x, y, gamma), theirs.prox_l2(x, y, gamma))
    for z in None, 0, 0.5, x[:1]:
        assert_close(physics.prox_l2(z, y, 2.0), theirs.prox_l2(z, y, 2.0))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("padding", ["valid", "circular", "constant", "zeros", "reflect", "replicate"])
@pytest.mark.parametrize("shape", [(1, 1, 5, 5), (1, 3, 4, 7), (2, 1, 3, 4), (2, 3, 10, 13)])
def test_blur(padding, shape):
    physics, theirs = pair("Blur", psf(*shape), padding)
    assert_products_agree(physics, theirs, torch.randn(2, *SIZE))


@pytest.mark.parametrize("padding", ["circular", "reflect", "replicate"])
@pytest.mark.parametrize("shape", [(1, 1, 1, 7), (1, 3, 2, 1)])
def test_thin_filters_have_their_true_adjoint(padding, shape):
    physics, theirs = pair("Blur", psf(*shape), padding)
    x, y = torch.randn(2, 1, *SIZE)
    assert_close(physics.A_adjoint(y), torch.func.vjp(theirs.A, x)[1](y)[0])


def test_a_filter_that_removes_some_frequencies():
    physics, theirs = pair("BlurFFT", SIZE, torch.full((1, 1, 7, 2), 1 / 14))
    x, y = torch.rand(2, 1, *SIZE)
    assert_products_agree(physics, theirs, x)
    assert_close(physics.prox_l2(x, y, 10), theirs.prox_l2(x, y, 10))


def test_the_kernel_does_the_work():
    x, fft, blur = torch.rand(1, *SIZE), ours.BlurFFT(SIZE, psf()), ours.Blur(psf())
    assert native_calls(lambda: [getattr(fft, name)(x) for name in PRODUCTS] + [fft.prox_l2(x, x, 2.0)]) == 5
    assert native_calls(lambda: blur.A_adjoint(blur.A(x))) == 2


CHANGES = {
    "update_parameters": lambda physics, new: physics.update_parameters(filter=new),
    "update": lambda physics, new: physics.update(filter=new[..., :3]),
    "in a call": lambda physics, new: physics.A(torch.ones(1, *SIZE), filter=new),
    "in place": lambda physics, new: physics.filter.data.copy_(new),
    "assigned": lambda physics, new: setattr(physics, "filter", new),
    "every buffer": lambda physics, new: physics.load_state_dict({k: v / 2 for k, v in physics.state_dict().items()}),
    "mask": lambda physics, new: getattr(physics, "mask", physics.filter).mul_(0.5),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize(("name", "options"), [("Blur", {}), ("BlurFFT", {"img_size": SIZE})])
def test_changed_filters(name, options, change):
    first, new, x = psf(), psf(), torch.rand(1, *SIZE)
    both = [getattr(home, name)(filter=first.clone(), **options) for home in (ours, dinv.physics)]
    for physics in both:
        physics.A(x)
        change(physics, new.clone())
    assert_products_agree(*both, x)
    assert_products_agree(both[0].clone(), both[1], x, filter=psf())


@pytest.mark.filterwarnings("ignore:.*twins")
@pytest.mark.parametrize(("name", "options"), [("Blur", {}), ("BlurFFT", {"img_size": SIZE})])
def test_what_is_left_to_deepinv(name, options):
    x, k = torch.rand(1, *SIZE), psf()
    physics, theirs = pair(name, **options)
    with pytest.raises(ValueError, match="filter is None"):
        physics.A(x)
    gradients = []
    for each in physics, theirs:
        inputs = x.clone().requires_grad_(), k.clone().requires_grad_()
        y = each.A(inputs[0], filter=inputs[1])
        gradients.append(torch.autograd.grad(each.prox_l2(inputs[0], y / 2, 2.0).square().mean(), inputs))
        each.update_parameters(filter=k)
    assert_close(*gradients, atol=1e-4)
    assert_close(*(torch.func.jvp(each.A, (x,), (x,))[1] for each in (physics, theirs)))
    assert_products_agree(physics.double(), theirs.double(), x.double())


def test_blur_keeps_black_nonnegative_and_nan_local():
    physics, theirs = pair("Blur", psf(), "reflect", noise_model=dinv.physics.PoissonNoise(0.1))
    x = torch.zeros(1, *SIZE)
    x[..., 9, 9] = 1
    assert physics(x).min() == physics.A_adjoint(x).min() == 0
    x[..., 3, 3] = torch.nan
    assert_products_agree(physics, theirs, x)


def test_blur_of_volumes():
    physics, theirs = pair("Blur", torch.rand(1, 1, 3, 3, 3) / 27)
    assert_products_agree(physics, theirs, torch.rand(1, 1, 6, 7, 8))


def dncnn():
    net = dinv.models.DnCNN(depth=4, nf=16, pretrained=None).eval()
    net.out_conv.weight.data.mul_(0.05)  # random weights, but near enough to the identity that the iterations settle
    return net


def optimiser(name, denoiser):
    if name == "DPIR":
        return dinv.optim.DPIR(0.03, denoiser)
    prior = dinv.optim.PnP(denoiser)
    return getattr(dinv.optim, name)(data_fidelity=dinv.optim.L2(), prior=prior, sigma_denoiser=0.05, max_iter=5)


@pytest.mark.parametrize("name", ["PGD", "HQS", "ADMM", "DPIR"])
@pytest.mark.parametrize(("blur", "options"), [("Blur", {}), ("BlurFFT", {"img_size": SIZE})])
def test_optimisers(name, blur, options):
    physics, theirs = pair(blur, filter=psf(), **options)
    net, y = dncnn(), theirs(torch.rand(2, *SIZE))
    assert_close(optimiser(name, bpnp.accelerate(net))(y, physics), optimiser(name, net)(y, theirs), atol=1e-3)


@pytest.mark.filterwarnings("ignore:.*twins")
def test_unfolded_training():
    k, x, net = psf(), torch.rand(1, *SIZE), dncnn()
    gradients = []
    for physics, denoiser in zip(pair("BlurFFT", SIZE, k), (bpnp.accelerate(net), net), strict=True):
        prior = dinv.optim.PnP(denoiser)
        model = dinv.optim.HQS(data_fidelity=dinv.optim.L2(), prior=prior, sigma_denoiser=0.1, max_iter=2, unfold=True)
        loss = (model(physics(x), physics) - x).square().mean()
        gradients.append(torch.autograd.grad(loss, list(model.parameters()), allow_unused=True))
    assert_close(*gradients)


@pytest.mark.parametrize("size", [(32, 40), (20, 27), (65, 70)], ids=["whole", "padded", "split"])
@torch.no_grad()
def test_accelerated_networks(size):
    x = torch.rand(2, 3, *size)
    drunet = dinv.models.DRUNet(nc=(16, 16, 24, 32), nb=2, pretrained=None).eval()
    for net, runs in (dinv.models.DnCNN(nf=16, pretrained=None), {20}), (drunet, {4}):
        twin = bpnp.accelerate(net)
        assert isinstance(twin, dinv.models.Denoiser)
        assert {len(run) for run in explain(twin, x, 0.1).fused} == runs
        for sigma in 0.1, torch.tensor([0.05, 0.2]):
            assert_close(twin(x, sigma), net(x, sigma), atol=1e-4)


@torch.no_grad()
def test_our_dncnn_as_a_denoiser(tmp_path):
    net, (physics, theirs) = dncnn(), pair("BlurFFT", SIZE, psf())
    torch.save(net.state_dict(), tmp_path / "net.pth")
    denoiser = ours.Denoiser(bpnp.DnCNN.from_checkpoint(tmp_path / "net.pth", layout="deepinv"))
    y = theirs(torch.rand(1, *SIZE))
    assert isinstance(denoiser, dinv.models.Denoiser)
    assert_close(optimiser("HQS", denoiser)(y, physics), optimiser("HQS", net)(y, theirs), atol=1e-4)


@pytest.mark.parametrize("name", ["PGD", "HQS", "ADMM", "DPIR"])
def test_nlm_as_a_denoiser(name):
    def scikit_image(x, sigma):
        options = {"patch_size": 3, "patch_distance": 2, "h": 0.8 * float(sigma), "sigma": float(sigma)}
        return torch.from_numpy(denoise_nl_means(x[0].double().numpy(), channel_axis=0, **options))[None].float()

    physics, theirs = pair("BlurFFT", SIZE, psf())
    y = theirs(torch.linspace(0, 1, SIZE[2]).expand(1, *SIZE)) + 0.03 * torch.randn(1, *SIZE)
    actual = optimiser(name, ours.NLM(patch_size=3, patch_distance=2))(y, physics)
    assert_close(actual, optimiser(name, scikit_image)(y, theirs), atol=1e-3)


@torch.no_grad()
def test_every_form_of_sigma():
    net, x, sigma = bpnp.DnCNN(depth=3, width=8, blind=False), torch.rand(2, *SIZE), torch.tensor([0.1, 0.3])
    for form in sigma, sigma.view(2, 1, 1, 1), sigma.tolist(), sigma.numpy():
        assert_close(ours.Denoiser(net)(x, form), net(x, sigma))
    with pytest.raises(ValueError, match="sigma has shape"):
        ours.Denoiser(net)(x, torch.ones_like(x))
    with pytest.raises(ValueError, match="denoiser is"):
        ours.Denoiser(bpnp.DnCNN)
