import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

from bpnp_cuda.training.recipe import Recipe

REPORT_EVERY = 200


def command(
    data: Annotated[Path, typer.Argument(help="A folder of sharp 8-bit JPEG or PNG photographs.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file. Its checkpoint goes beside it.")],
    channels: Annotated[int, typer.Option(help="3 for colour, 1 for grey.")] = Recipe.channels,
    depth: int = Recipe.depth,
    width: int = Recipe.width,
    iterations: int = Recipe.iterations,
    denoiser_steps: Annotated[int, typer.Option(help="Steps on white noise alone.")] = Recipe.denoiser_steps,
    solver_steps: Annotated[int, typer.Option(help="Steps through the iteration.")] = Recipe.solver_steps,
    batch: Annotated[int, typer.Option(help="Multiplies the crops in a step; raise it on a GPU.")] = Recipe.batch,
    seed: int = Recipe.seed,
    start: Annotated[Path | None, typer.Option(help="A model to start from; a grey one may start from colour.")] = None,
    device: str = "cpu",
) -> None:
    """Train a model for the default method. Run the same command again to resume."""
    recipe = Recipe(channels, depth, width, iterations, denoiser_steps, solver_steps, batch, seed)

    import torch

    from bpnp_cuda.options import available_device
    from bpnp_cuda.training.trainer import Trainer

    trainer = Trainer(recipe, data, output, start, available_device(device) or torch.device("cpu"))
    scores, since = [], time.monotonic()
    for psnr in trainer.run():
        scores.append(psnr)
        if trainer.step % REPORT_EVERY == 0:
            pace = (time.monotonic() - since) / len(scores)
            typer.echo(f"step {trainer.step} of {recipe.steps}: {statistics.mean(scores):.2f} dB, {pace:.3f} s a step")
            scores, since = [], time.monotonic()
    typer.echo(f"wrote {output}")
