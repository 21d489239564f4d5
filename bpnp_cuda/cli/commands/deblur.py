from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

INTERRUPTED = 130
PSF_HELP = "A file, or gaussian:1.6, gaussian:fwhm=3.8, box:9, disk:4 or motion:15,30 (pixels, degrees)."


def _number(name: str, text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{name} is {text!r}; pass a number, such as 2.5") from None


def command(
    inputs: Annotated[list[Path], Argument(help="PNG, JPEG, TIFF, NPY or FITS files, or folders of them.")],
    psf: Annotated[str, Option(help=f"{PSF_HELP} Or a folder with a PSF named after each picture.")],
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder for the results.")],
    noise: Annotated[
        str | None, Option(metavar="NUMBER", help="Its deviation, in the pictures' units. Estimated if not given.")
    ] = None,
    method: Annotated[str, Option(help="The name of a method.")] = "fast",
    model: Annotated[Path | None, Option(metavar="FILE", help="A model from `bpnp train`.")] = None,
    boundary: Annotated[str, Option(help="unknown (the scene goes on past the frame) or circular.")] = "unknown",
    data_range: Annotated[
        tuple[str, str] | None, Option(metavar="LOW HIGH", help="One scale for all, as for a time series.")
    ] = None,
    dtype: Annotated[str | None, Option(help="The type to write, where the format can hold it.")] = None,
    precision: Annotated[str, Option(help="auto, float32 or reduced.")] = "auto",
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N.")] = None,
    keep_jpeg: Annotated[bool, Option("--keep-jpeg", help="Write JPEG for JPEG, and not PNG.")] = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Work on this Dask cluster.")] = None,
) -> None:
    """Deblur files and folders. Run the same command again to resume."""
    import signal
    import warnings

    from bpnp_cuda.batch import deblur_files
    from bpnp_cuda.batch.summary import printable

    before = signal.signal(signal.SIGTERM, signal.default_int_handler)  # how a queueing system says that time is up
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"(PIL|astropy)\.")  # they name no file; a failure does
            summary = deblur_files(
                inputs,
                psf,
                output,
                noise=None if noise is None else _number("--noise", noise),
                method=method,
                model=model,
                boundary=boundary,
                data_range=data_range and (_number("LOW", data_range[0]), _number("HIGH", data_range[1])),
                dtype=dtype,
                precision=precision,
                device=device,
                keep_jpeg=keep_jpeg,
                scheduler=scheduler,
                progress=True,
            )
    except KeyboardInterrupt:
        typer.echo("bpnp: stopped; finished files are kept, and the same command resumes", err=True)
        raise typer.Exit(INTERRUPTED) from None
    finally:
        signal.signal(signal.SIGTERM, before)
    if summary.written or summary.up_to_date or len(summary.failures) > 1:  # else the one failure says it all
        typer.echo(f"{summary} Report: {printable(str(summary.report))}" if summary.report else summary)
    if summary.failures:
        raise typer.Exit(1)
