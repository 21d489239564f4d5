"""The `bpnp` command. Each module in `commands` is one subcommand, with a function named `command`."""

import importlib
import pkgutil
import sys

import typer

from bpnp_cuda.cli import commands


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Deblur images whose blur is known.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(importlib.import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Bad input ends in one line and exit status 1."""
    try:
        build_app()(arguments, prog_name="bpnp")
    except (ValueError, OSError) as error:
        from bpnp_cuda.batch.summary import printable

        sys.exit(f"bpnp: {printable(' '.join(str(error).split()))}")
