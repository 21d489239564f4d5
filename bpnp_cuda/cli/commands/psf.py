from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bpnp_cuda.cli.commands.deblur import PSF_HELP


def command(
    psf: Annotated[str, Argument(help=PSF_HELP)],
    clean: Annotated[bool, Option("--clean", help="It is a bead image: remove the offset, centre and crop.")] = False,
    size: Annotated[int | None, Option(help="With --clean, the width to crop to.")] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="Save the PSF as .tif, .npy, .txt or .csv.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the PSF and its transfer function as .png, .pdf or .svg.")
    ] = None,
) -> None:
    """Show a PSF and its transfer function, or clean a bead image."""
    from bpnp_cuda.psf import beads, files, view

    if size is not None and not clean:
        raise ValueError("--size crops a bead image; add --clean")
    if output and output == plot:
        raise ValueError(f"--output and --plot are both {str(output)!r}; pass two names")
    for path in (output, plot):
        if path and path.exists():
            raise ValueError(f"{str(path)!r} exists; choose another name, or delete it")
    kernel = beads.clean(files.read(psf), size) if clean else files.parse(psf)
    contents = {path: make(kernel, path.suffix) for path, make in ((output, files.encode), (plot, view.plot)) if path}
    view.show(kernel)
    try:
        beads.refuse_raw_bead(kernel)
    except ValueError as error:
        if output:
            raise
        typer.echo(f"bpnp: {error}", err=True)
    for path, content in contents.items():
        with path.open("xb") as file:
            file.write(content)
        typer.echo(f"Wrote {str(path)!r}.")
