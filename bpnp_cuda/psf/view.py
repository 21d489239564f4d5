"""A PSF and its transfer function, in numbers, in the terminal and as a figure."""

import io

import numpy as np
import rich.console
import rich.text

_DECADES = 3
_CELLS = 32
_MOST_DRAWN = 4
_PLOTS = (".png", ".pdf", ".svg")


def transfer_function(plane: np.ndarray) -> np.ndarray:
    """The gain at each frequency from -0.5 to 0.5 cycles a pixel, laid out like the picture."""
    side = max(256, *(length + length % 2 for length in plane.shape))
    return np.fft.fftshift(abs(np.fft.fft2(plane, (side, side))))


def describe(plane: np.ndarray) -> str:
    height, width = plane.shape
    rows, columns = np.indices(plane.shape)
    points = np.stack([columns - width // 2, height // 2 - rows]).reshape(2, -1)
    weights = plane.ravel().clip(0)
    right, up = np.average(points, 1, weights).round(2) + 0
    narrow, wide = np.sqrt(np.linalg.eigvalsh(np.cov(points, aweights=weights, ddof=0)).clip(0))
    return (
        f"{height}×{width} pixels; centroid {right:+.2f} right, {up:+.2f} up; deviation {wide:.2f} by {narrow:.2f}; "
        f"{(transfer_function(plane) > 0.01).mean():.0%} of frequencies keep over 1% of their contrast"
    )


def _cells(shades: np.ndarray) -> np.ndarray:
    """Values in [0, 1] as a square of grey levels, small enough for a terminal."""
    side = max(shades.shape)
    square = np.pad(shades, [((side - length) // 2, (side - length + 1) // 2) for length in shades.shape])
    starts = np.arange(_CELLS) * side // _CELLS
    return (np.maximum.reduceat(np.maximum.reduceat(square, starts), starts, 1).clip(0, 1) * 255).astype(int)


def show(psf: np.ndarray) -> None:
    """Prints each plane's figures, and on a terminal the plane beside its transfer function."""
    console = rich.console.Console(highlight=False, markup=False)
    for number, plane in enumerate(psf.reshape(-1, *psf.shape[-2:])):
        if console.is_terminal and number < _MOST_DRAWN:
            gain = 1 + np.log10(transfer_function(plane) + 1e-12) / _DECADES
            console.print(f"{'PSF':{_CELLS + 2}}Transfer function, 1 to 0.001")
            for upper_lower in zip(
                *(_cells(both).reshape(-1, 2, _CELLS) for both in (plane / plane.max(), gain)), strict=True
            ):
                halves = [
                    rich.text.Text.assemble(*(("▀", f"rgb({a},{a},{a}) on rgb({b},{b},{b})") for a, b in half.T))
                    for half in upper_lower
                ]
                console.print(*halves, sep="  ")
        console.print(describe(plane), soft_wrap=True)


def plot(psf: np.ndarray, suffix: str) -> bytes:
    """A figure with a row for each of the first few planes."""
    from matplotlib.colors import LogNorm
    from matplotlib.figure import Figure

    if suffix.lower() not in _PLOTS:
        raise ValueError(f"a plot cannot be saved as {suffix!r}; use one of {' '.join(_PLOTS)}")
    planes = psf.reshape(-1, *psf.shape[-2:])[:_MOST_DRAWN]
    figure = Figure((13, 3.8 * len(planes)), layout="constrained")
    for plane, (left, middle, right) in zip(planes, figure.subplots(len(planes), 3, squeeze=False), strict=True):
        height, width = plane.shape
        x, y = -(width // 2) - 0.5, height // 2 + 0.5
        figure.colorbar(
            left.imshow(plane, "magma", vmin=0, extent=(x, x + width, y - height, y), interpolation="nearest")
        )
        left.set(title=f"PSF, {height}×{width}", xlabel="pixels", ylabel="pixels")
        gain, least = transfer_function(plane), 10.0**-_DECADES
        figure.colorbar(middle.imshow(gain.clip(least), "viridis", LogNorm(least, 1), extent=(-0.5, 0.5, -0.5, 0.5)))
        middle.set(title="Transfer function", xlabel="cycles per pixel", ylabel="cycles per pixel")
        zero = len(gain) // 2
        for label, cut in (("along x", gain[zero, zero:]), ("along y", gain[zero:, zero])):
            right.semilogy(np.arange(zero) / len(gain), cut, label=label)
        right.set(title="Contrast kept", xlabel="cycles per pixel", xlim=(0, 0.5), ylim=(least, 1.3))
        right.legend()
    content = io.BytesIO()
    figure.savefig(content, format=suffix.lower()[1:], dpi=100)
    return content.getvalue()
