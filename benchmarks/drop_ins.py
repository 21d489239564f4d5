"""Times each drop-in beside the code that it replaces. The deepinv rows need its environment:

.venv-deepinv/bin/python -m benchmarks.drop_ins [--size 256] [WORD ...]
"""

import argparse
import functools
import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.fft import fft2, ifft2

import bpnp_cuda as bpnp
from bpnp_cuda.bench.drunet import DRUNet
from bpnp_cuda.bench.measure import Run, time_in_turn

Pair = tuple[Run, Run]  # theirs, ours


class Stack(nn.Module):
    """A DnCNN as people write their own."""

    def __init__(self, depth: int, width: int, batch_norm: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs in 3, *[width] * (depth - 2):
            layers += [nn.Conv2d(inputs, width, 3, padding=1), *[nn.BatchNorm2d(width)] * batch_norm]
            layers.append(nn.LeakyReLU(inplace=True))
        self.body = nn.Sequential(*layers, nn.Conv2d(width, 3, 3, padding=1))

    def forward(self, x: Tensor) -> Tensor:
        return x - self.body(x)


def accelerated(module: nn.Module, *args: Any) -> Pair:
    return functools.partial(module.eval(), *args), functools.partial(bpnp.accelerate(module), *args)


def gaussian(sigma: float) -> Tensor:
    return torch.from_numpy(bpnp.psf.gaussian(sigma)).float()[None, None]


def dpir_step(x: Tensor) -> Pair:
    """The peer is the same step on DPIR's full spectra, with none of its work for other scale factors."""
    dpir, alpha = bpnp.interop.dpir, torch.full((1, 1, 1, 1), 0.05)
    spectra = _, _, F2B, FBFy = dpir.pre_calculate(x, gaussian(1.6), 1)
    return (
        lambda: ifft2((FBFy + fft2(alpha * x)) / (F2B + alpha)).real,
        lambda: dpir.data_solution(x, *spectra, alpha, 1),
    )


def cases(x: Tensor) -> dict[str, Callable[[], Pair]]:
    def unfusable() -> nn.Module:
        return nn.Sequential(nn.Conv2d(3, 16, 5, padding=2), nn.ReLU(), nn.Conv2d(16, 3, 3, padding=2, dilation=2))

    return {
        "accelerate, own module 17×64": lambda: accelerated(Stack(17, 64, False), x),
        "accelerate, 12×48 with batch norm": lambda: accelerated(Stack(12, 48, True), x),
        "accelerate, 5×16": lambda: accelerated(Stack(5, 16, False), x),
        "accelerate, DPIR's DRUNet": lambda: accelerated(DRUNet(), torch.cat([x, x[:, :1]], 1)),
        "accelerate, nothing to fuse": lambda: accelerated(unfusable(), x),
        "dpir.data_solution": lambda: dpir_step(x),
    }


def deepinv_cases(x: Tensor) -> dict[str, Callable[[], Pair]]:
    import deepinv

    def physics(name: str) -> list[Any]:
        options = {"img_size": x.shape[1:]} if name == "BlurFFT" else {}
        return [
            getattr(home, name)(filter=gaussian(1.6), **options) for home in (deepinv.physics, bpnp.interop.deepinv)
        ]

    def method(name: str, method: str, *args: Any) -> Pair:
        theirs, ours = (functools.partial(getattr(each, method), *args) for each in physics(name))
        return theirs, ours

    def hqs(name: str) -> Pair:
        net, blurs = deepinv.models.DnCNN(pretrained=None).eval(), physics(name)
        net.out_conv.weight.mul_(0.01)  # random weights, but near enough to the identity that the iterations settle
        y, runs = blurs[0](x), []
        for denoiser, blur in zip((net, bpnp.accelerate(net)), blurs, strict=True):
            prior = deepinv.optim.PnP(denoiser)
            runs.append(functools.partial(deepinv.optim.HQS(deepinv.optim.L2(), prior, max_iter=3), y, blur))
        return runs[0], runs[1]

    return {
        "accelerate, deepinv's DnCNN": lambda: accelerated(deepinv.models.DnCNN(pretrained=None), x, 0.1),
        "accelerate, deepinv's DRUNet": lambda: accelerated(deepinv.models.DRUNet(pretrained=None), x, 0.1),
        "BlurFFT.A": lambda: method("BlurFFT", "A", x),
        "BlurFFT.prox_l2": lambda: method("BlurFFT", "prox_l2", x, x.flip(3), 20.0),
        "Blur.A": lambda: method("Blur", "A", x),
        "Blur.A_adjoint": lambda: method("Blur", "A_adjoint", x),
        "HQS, BlurFFT and DnCNN": lambda: hqs("BlurFFT"),
        "HQS, Blur and DnCNN": lambda: hqs("Blur"),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the rows with one of these in their name")
    parser.add_argument("--size", type=int, default=256, help="the side of the RGB image, a multiple of 8")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each contender in each row")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    x = torch.rand(1, 3, arguments.size, arguments.size)
    rows = cases(x)
    try:
        rows |= deepinv_cases(x)
    except ModuleNotFoundError as error:
        print(f"Leaving out deepinv's rows: {error}\n")
    print("| Case | Before, ms | After, ms | Ratio | Largest difference |\n| --- | --- | --- | --- | --- |")
    for name, set_up in rows.items():
        if any(word in name for word in arguments.words or [""]):
            theirs, ours = set_up()
            before, after = time_in_turn({"theirs": theirs, "ours": ours}, arguments.seconds).values()
            ratio = statistics.median(a / b for a, b in zip(before, after, strict=True))
            times = " | ".join(f"{1e3 * statistics.median(rounds):.2f}" for rounds in (before, after))
            print(f"| {name} | {times} | {ratio:.1f}× | {(ours() - theirs()).abs().max():.0e} |", flush=True)


if __name__ == "__main__":
    main()
