"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import datetime
import sys
import time
from typing import Self

import rich.console
import rich.progress

from bpnp_cuda.batch.summary import Failure, Summary

SECONDS_BETWEEN_LINES = 10


class Progress:
    """The time left goes by bytes of input, which follow the work more closely than the count of files does."""

    def __init__(self, summary: Summary, shown: bool) -> None:
        self.summary, self.shown = summary, shown
        self.files = self.size = self.files_ended = self.size_ended = 0
        self.under_way: dict[int, float] = {}
        self.start = self.last_line = time.monotonic()
        self.bar = None
        if shown and sys.stderr.isatty():
            columns = rich.progress.BarColumn(), rich.progress.TextColumn("{task.description}", markup=False)
            self.bar = rich.progress.Progress(*columns, console=rich.console.Console(stderr=True), transient=True)

    def __enter__(self) -> Self:
        self.start = self.last_line = time.monotonic()
        if self.bar is not None:
            self.bar.start()
            self.bar.add_task("starting", total=1)
        return self

    def __exit__(self, error: object, *details: object) -> None:
        if self.bar is not None:
            self.bar.stop()
        elif error is None and self.summary.written:
            self._say(self._state()[1])

    def _say(self, line: str) -> None:
        if self.bar is not None:
            self.bar.console.out(line, highlight=False)
        elif self.shown:
            print(line, file=sys.stderr, flush=True)

    def fail(self, failure: Failure) -> None:
        self._say(f"bpnp: {failure}")

    def expect(self, size: int) -> None:
        self.files, self.size = self.files + 1, self.size + size

    def advance(self, number: int, size: float) -> None:
        self.under_way[number] = self.under_way.get(number, 0) + size

    def end(self, number: int, size: int) -> None:
        self.under_way.pop(number, None)
        self.files_ended, self.size_ended = self.files_ended + 1, self.size_ended + size

    def _state(self) -> tuple[float, str]:
        seconds = max(time.monotonic() - self.start, 1e-3)
        share = min((self.size_ended + sum(self.under_way.copy().values())) / max(self.size, 1), 1)
        left = datetime.timedelta(seconds=round(seconds * (1 - share) / share)) if share else "unknown time"
        rate = f"{self.files_ended / seconds:.3g} files/s, {self.summary.pixels / 1e6 / seconds:.3g} megapixels/s"
        return share, f"{self.files_ended:,}/{self.files:,} files, {share:.0%}, {rate}, {left} left"

    def refresh(self) -> None:
        if self.bar is not None:
            share, text = self._state()
            self.bar.update(self.bar.task_ids[0], completed=share, description=text)
        elif time.monotonic() > self.last_line + SECONDS_BETWEEN_LINES:
            self.last_line = time.monotonic()
            self._say(self._state()[1])
