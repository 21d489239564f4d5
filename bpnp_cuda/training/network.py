"""The default method's network and schedule, in the form that trains well."""

import torch
from torch import nn

from bpnp_cuda.denoisers.model_file import Model
from bpnp_cuda.ops.conv_stack_twin import Layer, Wiring
from bpnp_cuda.solvers.annealed import CORRECTIONS

SLOPE = 0.01
WIRING = Wiring(skip=-1, shuffle=2, replicate=True)
# These put the outer layers' parameters on one scale, so that one learning rate serves them all.
FIRST_GAIN, BIAS_GAIN, LAST_GAIN = 4.0, 40.0, 0.06


class Trainee(nn.Module):
    """A LeakyReLU stack at half resolution that sees x/σ through filters that sum to zero.

    So `D(a·x + b, a·σ) = a·D(x, σ) + b`, whatever the weights.
    """

    def __init__(self, channels: int, depth: int, width: int, steps: int) -> None:
        super().__init__()
        bound = (36 * channels) ** -0.5
        self.first = nn.Parameter(torch.empty(width, 4 * channels, 3, 3).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(width).uniform_(-bound, bound))
        # Matrices, as Muon wants. Starting at the identity does the work of batch norm.
        identity = nn.init.dirac_(torch.empty(width, width, 3, 3)).flatten(1)
        self.body = nn.Parameter(identity + 0.01 * torch.randn(depth - 2, *identity.shape))
        self.last = nn.Parameter(torch.zeros(4 * channels, width, 3, 3))
        self.corrections = nn.Parameter(torch.zeros(steps, CORRECTIONS))

    def layers(self, dtype: torch.dtype = torch.float32) -> list[Layer]:
        """The conv stack. The first layer stays float32: its input has the picture's whole dynamic range."""
        first = FIRST_GAIN * (self.first - self.first.mean((1, 2, 3), keepdim=True))
        body = self.body.to(dtype).unflatten(2, (-1, 3, 3))
        return [
            Layer(first, BIAS_GAIN * self.bias, SLOPE),
            *(Layer(weight.contiguous(memory_format=torch.channels_last), None, SLOPE) for weight in body),
            Layer((LAST_GAIN * self.last).to(dtype)),
        ]

    @torch.no_grad()
    def start_from(self, model: Model) -> None:
        """Take a finished model's parameters. A colour model becomes what it does to a grey picture."""
        first, bias, *body, last = model.network.state_dict().values()
        if (len(body), len(first), model.corrections.shape) != (*self.body.shape[:2], self.corrections.shape) or len(
            last
        ) < len(self.last):
            raise ValueError(
                f"start has --channels {model.channels} --depth {len(body) + 2} --width {len(first)} "
                f"--iterations {len(model.corrections)}; pass the same"
            )
        if len(last) != len(self.last):
            first, last = first.unflatten(1, (3, 4)).sum(1), last.unflatten(0, (3, 4)).mean(0)
            bias = bias * 3**0.5  # equal noise in three channels looks √3 stronger than independent noise
        self.first.copy_(first / FIRST_GAIN)
        self.bias.copy_(bias / BIAS_GAIN)
        self.body.copy_(torch.stack(body).flatten(2))
        self.last.copy_(last / LAST_GAIN)
        self.corrections.copy_(model.corrections)
