import dataclasses
import importlib
import json
import pkgutil
import re
from typing import TYPE_CHECKING, Annotated

import typer

from bpnp_cuda.bench import kernels as modules

if TYPE_CHECKING:
    from bpnp_cuda.bench.measure import Row, Shape

KERNELS = [module.name for module in pkgutil.iter_modules(modules.__path__)]


def _parse_shape(text: str) -> "Shape":
    if not re.fullmatch(r"[1-9]\d*([x×,][1-9]\d*){3}", text):
        raise ValueError(f"--shape is {text!r}; write N, C, H and W, as in 1x3x256x256")
    images, channels, height, width = map(int, re.split("[x×,]", text))
    return images, channels, height, width


def _print_table(rows: list["Row"], caption: str) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("kernel", "shape", "ms", "rate", "error", "peer's time / ours", caption=Text(caption))
    for row in rows:
        peers = [f"{ratio:.2f}× {name}" for name, ratio in sorted(row.ratios.items(), key=lambda item: item[1])]
        shape, rate = "×".join(map(str, row.shape)), f"{row.rate:.4g} {row.unit}"
        table.add_row(row.kernel, shape, f"{row.milliseconds:.4g}", rate, f"{row.error:.0e}", "\n".join(peers))
    Console().print(table)


def command(
    kernels: Annotated[list[str] | None, typer.Argument(help=f"Any of {', '.join(KERNELS)}; by default all.")] = None,
    shape: Annotated[list[str] | None, typer.Option(help="NxCxHxW; may be repeated.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="How long to time each contender.")] = 1.0,
    device: Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")] = "cpu",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not a table.")] = False,
) -> None:
    """Time each kernel against the peers that are installed, and compare it with its twin."""
    for name in kernels or []:
        if name not in KERNELS:
            raise ValueError(f"kernel {name!r} is unknown; use any of {', '.join(KERNELS)}")
    shapes = [_parse_shape(text) for text in shape or []]

    import torch

    from bpnp_cuda.bench.measure import measure
    from bpnp_cuda.machine import describe
    from bpnp_cuda.options import available_device

    place = available_device(device) or torch.device("cpu")
    if on_gpu := place.type == "cuda":
        place = torch.device("cuda", place.index or 0)
        torch.cuda.set_device(place)
    rows = []
    for name in kernels or KERNELS:
        module = importlib.import_module(f"{modules.__name__}.{name}")
        for size in shapes or (module.GPU_SHAPES if on_gpu else module.SHAPES):
            typer.echo(f"timing {name} at {'×'.join(map(str, size))}", err=True)
            torch.manual_seed(0)
            rows.append(measure(name, size, module.case(size, place), seconds))
            times = {"ours": rows[-1].milliseconds, **rows[-1].peer_milliseconds}  # in case the run is cut short
            typer.echo("  " + "; ".join(f"{who} {ms:.4g} ms" for who, ms in times.items()), err=True)
    machine = describe()
    if as_json:
        typer.echo(json.dumps({"machine": machine, "rows": [dataclasses.asdict(row) for row in rows]}, indent=2))
    elif on_gpu:
        _print_table(rows, machine[str(place)])
    else:
        _print_table(rows, f"{machine['processor']}, {machine['instruction set']}, {machine['threads']} threads")
