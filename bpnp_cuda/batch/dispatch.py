"""Keeps a bounded number of files under way, here or on a cluster."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from bpnp_cuda.batch.work import Task, Written

Finish = Callable[[list[tuple[Task, Written | str]]], None]


def dispatch(
    tasks: Iterator[Task],
    submit: Callable[[Task], Future[Written | str]],
    window: Callable[[], int],
    finish: Finish,
    blamed: tuple[type[Exception], ...] = (),
) -> None:
    """Calls `finish` with the files that have ended, at least once a second. Any error not `blamed` ends it."""
    running: dict[Future[Written | str], Task] = {}
    ended: list[tuple[Task, Written | str]] = []
    while True:
        try:
            for task in itertools.islice(tasks, max(window() - len(running), 0)):
                running[submit(task)] = task
        finally:
            finish(ended)
        if not running:
            return
        done, _ = wait(running, 1, FIRST_COMPLETED)
        ended, broken = [], []
        for future in done:
            task = running.pop(future)
            if not future.cancelled() and future.exception() is None:
                ended.append((task, future.result()))
            elif not future.cancelled() and isinstance(future.exception(), blamed):
                ended.append((task, "several workers died on it; they may need more memory"))
            else:
                broken.append(future)
        if broken:
            finish(ended)
            broken[0].result()
