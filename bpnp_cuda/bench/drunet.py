"""DPIR's network, with random weights, which time the same as trained ones."""

from torch import Tensor, nn

WIDTHS = (64, 128, 256, 512)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        first, second = (nn.Conv2d(width, width, 3, padding=1, bias=False) for _ in range(2))
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), second)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x)


def _blocks(width: int) -> list[nn.Module]:
    return [ResidualBlock(width) for _ in range(4)]


class DRUNet(nn.Module):
    """Takes the image and a plane of σ, with sides that are multiples of eight."""

    def __init__(self, channels: int = 3) -> None:
        super().__init__()
        self.head = nn.Conv2d(channels + 1, WIDTHS[0], 3, padding=1, bias=False)
        self.down = nn.ModuleList(
            nn.Sequential(*_blocks(w), nn.Conv2d(w, 2 * w, 2, 2, bias=False)) for w in WIDTHS[:-1]
        )
        self.bottom = nn.Sequential(*_blocks(WIDTHS[-1]))
        self.up = nn.ModuleList(
            nn.Sequential(nn.ConvTranspose2d(2 * w, w, 2, 2, bias=False), *_blocks(w)) for w in WIDTHS[-2::-1]
        )
        self.tail = nn.Conv2d(WIDTHS[0], channels, 3, padding=1, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.head(x)]
        for stage in self.down:
            skips.append(stage(skips[-1]))
        x = self.bottom(skips[-1])
        for stage in self.up:
            x = stage(x + skips.pop())
        return self.tail(x + skips.pop())
