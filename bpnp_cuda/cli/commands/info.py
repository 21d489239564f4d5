import typer


def command() -> None:
    """Show the version, the instruction set, the threads and the back ends."""
    from bpnp_cuda.machine import describe

    for name, value in describe().items():
        typer.echo(f"{name + ':':18}{value}")
