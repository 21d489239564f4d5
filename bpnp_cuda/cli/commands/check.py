import typer


def command() -> None:
    """Compare every native kernel with its pure-torch twin, on each back end, and print what a bug report needs."""
    import torch

    from bpnp_cuda.cli.commands import info
    from bpnp_cuda.machine import gpus
    from bpnp_cuda.ops import native, self_check

    info.command()
    back_ends = [(name, core, torch.device("cpu")) for name, core in native.CPU_CORES.items()]
    if cuda := native.cores.get("cuda"):
        back_ends += [(str(device), cuda, device) for device in gpus() if not cuda.unsupported(device)]
    failures = 0
    for name, core, device in back_ends:
        for kernel in self_check.CHECKS:
            with native.serving(core, device):
                outcomes = self_check.check(kernel, device)
            failed = [outcome for outcome in outcomes if not outcome.passed]
            failures += len(failed)
            shown = failed or [max(outcomes, key=lambda outcome: outcome.error / outcome.tolerance)]
            for outcome in shown:
                typer.echo(f"{name:10}{kernel:13}{'FAILED' if failed else 'ok':8}{outcome}")
    if failures:
        typer.echo("Please report the lines above. BPNP_BACKEND=torch gives right results meanwhile.")
        raise typer.Exit(1)
    typer.echo("Every kernel matches its twin." if back_ends else "There are no native kernels to check.")
