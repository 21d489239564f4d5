import time
from pathlib import Path
from typing import Annotated

import typer

NOISE = 0.01
SIGNATURE = "Drawn by bpnp demo"


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The figure to write.")] = Path("demo.png"),
) -> None:
    """Blur a sample picture, deblur it, and draw both."""
    import numpy as np
    import scipy.signal
    import skimage.data
    from matplotlib.figure import Figure
    from skimage.metrics import peak_signal_noise_ratio

    import bpnp_cuda as bpnp

    if output.exists() and SIGNATURE.encode() not in output.read_bytes():
        raise ValueError(f"--output {str(output)!r} exists and is not an earlier demo's figure; choose another name")

    scene, psf = skimage.data.astronaut() / 255, bpnp.psf.motion(21, 30)
    blurred = scipy.signal.fftconvolve(scene, psf[..., None], mode="valid", axes=(0, 1))
    blurred += NOISE * np.random.default_rng(0).standard_normal(blurred.shape)
    top, left = ((length - 1) // 2 for length in psf.shape)
    sharp = scene[top : top + blurred.shape[0], left : left + blurred.shape[1]]

    deblurrer = bpnp.Deblurrer(psf)
    deblurrer(blurred)  # loads the network
    start = time.perf_counter()
    restored = deblurrer(blurred)
    seconds = time.perf_counter() - start

    figure = Figure(figsize=(10, 5.3), layout="constrained")
    pictures = {"Blurred": blurred.clip(0, 1), "Deblurred": restored.clip(0, 1)}
    for axes, (name, picture) in zip(figure.subplots(1, 2), pictures.items(), strict=True):
        title = f"{name}: {peak_signal_noise_ratio(sharp, picture):.2f} dB PSNR"
        axes.imshow(picture)
        axes.set_title(title)
        axes.set_axis_off()
        typer.echo(title)
    figure.savefig(output, format="png", metadata={"Software": SIGNATURE})
    typer.echo(f"Time: {seconds:.3f} s for {blurred.shape[1]}×{blurred.shape[0]} pixels\nFigure: {output}")
