"""A Dask cluster on a shared file system. Workers read and write the files; only names and findings travel."""

import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from typing import Any

from bpnp_cuda.batch.dispatch import Finish, dispatch
from bpnp_cuda.batch.record import new_partial
from bpnp_cuda.batch.settings import Settings
from bpnp_cuda.batch.solver import Solver
from bpnp_cuda.batch.work import Task, Written, deblur_file

FILES_PER_THREAD = 4
_solvers: dict[bytes, Solver] = {}


def _on_worker(task: Task, settings: Settings, key: bytes) -> Written | str:
    if not new_partial(task.output).parent.is_dir():
        raise ValueError(f"a worker does not see {str(task.output)!r}; put the files on a shared file system")
    if (solver := _solvers.get(key)) is None:
        _solvers.clear()
        solver = _solvers[key] = Solver(settings)
    return deblur_file(task, solver)


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise ValueError("a scheduler needs Dask; run `pip install 'dask[array,distributed]'`") from None
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"scheduler {address!r} does not answer ({error}); start it with `dask scheduler`") from None


def run_on_cluster(tasks: Iterator[Task], settings: Settings, finish: Finish, address: str) -> None:
    with _connect(address) as client:
        from distributed import KilledWorker

        executor = client.get_executor(pure=False)
        key = settings.fingerprint + str(settings.device).encode()
        threads, asked = 0, -float("inf")

        def window() -> int:
            nonlocal threads, asked
            if client.status != "running":
                raise CancelledError
            if time.monotonic() > asked + 2:  # workers come and go
                threads, asked = sum(client.nthreads().values()), time.monotonic()
            return FILES_PER_THREAD * max(threads, 4)

        try:
            dispatch(
                tasks, lambda task: executor.submit(_on_worker, task, settings, key), window, finish, (KilledWorker,)
            )
        except (CancelledError, ConnectionError):
            raise ValueError(f"scheduler {address!r} went away; run the same command again to resume") from None
