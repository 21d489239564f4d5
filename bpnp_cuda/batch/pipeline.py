"""One machine: threads decode and encode files while the calling thread solves, batching frames that are alike.

The solver has the calling thread so that Ctrl-C reaches it between two kernels, and `bpnp.backend` applies.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

from bpnp_cuda.batch.dispatch import Finish, dispatch
from bpnp_cuda.batch.settings import Settings
from bpnp_cuda.batch.solver import Request, Solved, Solver, new_deblurrer
from bpnp_cuda.batch.work import Task, deblur_file

FILE_THREADS = 32
BATCH_PIXELS = {"cpu": 2**19, "cuda": 2**22}  # beyond which a larger batch is no faster
OPEN_BATCHES = 16  # small files are read ahead up to this many batches' pixels,
OPEN_FILES, OPEN_PIXELS = 3, 2**26  # and large ones one for each stage, if they are within this in all


class Queue(Solver):
    """Takes requests from many threads, for solvers in others."""

    def __init__(self, settings: Settings, batch_pixels: int, advance: Callable[[int, float], None]) -> None:
        super().__init__(settings)
        self.batch_pixels, self._advance = batch_pixels, advance
        self.waiting: list[tuple[Request, Future[Solved]]] = []
        self.unanswered: set[Future[Solved]] = set()
        self.open_files: list[int] = []
        self.closed = False
        self.changed, self.turn = threading.Condition(), threading.Lock()

    def advance(self, number: int, size: float) -> None:
        self._advance(number, size)

    @contextlib.contextmanager
    def room_for(self, pixels: int) -> Iterator[None]:
        def fits() -> bool:
            most = OPEN_PIXELS if len(self.open_files) < OPEN_FILES else OPEN_BATCHES * self.batch_pixels
            return self.closed or not self.open_files or sum(self.open_files) + pixels <= most

        with self.turn, self.changed:  # in turn, or small files would keep a large one out for ever
            self.changed.wait_for(fits)
            if self.closed:
                raise CancelledError
            self.open_files.append(pixels)
        try:
            yield
        finally:
            with self.changed:
                self.open_files.remove(pixels)
                self.changed.notify_all()

    def submit(self, request: Request) -> Future[Solved]:
        future: Future[Solved] = Future()
        with self.changed:
            if self.closed:
                raise CancelledError
            self.waiting.append((request, future))
            self.unanswered.add(future)
            self.changed.notify_all()
        return future

    def _next_batch(self) -> list[tuple[Request, Future[Solved]]]:
        with self.changed:
            self.changed.wait_for(lambda: self.waiting or self.closed)
            if self.closed:
                return []
            first = self.waiting[0][0]
            most = max(self.batch_pixels // first.pixels[..., 0].size, 1)
            batch = [self.waiting[0], *(pair for pair in self.waiting[1:] if pair[0].batches_with(first))][:most]
            taken = {future for _, future in batch}
            self.waiting = [pair for pair in self.waiting if pair[1] not in taken]
            return batch

    def _answer(self, solver: Solver, batch: list[tuple[Request, Future[Solved]]]) -> None:
        answers: Sequence[Solved | Exception]
        try:
            answers = solver.solve([request for request, _ in batch])
        except Exception as error:
            if len(batch) > 1:  # one bad picture must not fail its neighbours
                for pair in batch:
                    self._answer(solver, [pair])
                return
            answers = [error.with_traceback(None)]
        with self.changed:
            for index, (_, future) in enumerate([] if self.closed else batch):
                if isinstance(answer := answers[index], Exception):
                    future.set_exception(answer)
                else:
                    future.set_result(answer)
                self.unanswered.remove(future)

    def serve(self, solver: Solver) -> None:
        while batch := self._next_batch():
            self._answer(solver, batch)
            del batch  # or the result would live on through the wait for the next

    def close(self) -> None:
        with self.changed:
            self.closed = True
            for future in self.unanswered:
                future.cancel()
            self.changed.notify_all()


def _solvers(settings: Settings) -> list[Solver]:
    device = new_deblurrer(settings, [[1.0]]).device
    if device is None or device.type != "cuda":
        return [Solver(settings)]
    from bpnp_cuda.batch.gpu import StreamSolver

    return [StreamSolver(settings, device) for _ in range(2)]


def run_here(tasks: Iterator[Task], settings: Settings, finish: Finish, advance: Callable[[int, float], None]) -> None:
    first, *others = _solvers(settings)
    queue = Queue(settings, BATCH_PIXELS["cuda" if others else "cpu"], advance)

    def feed() -> None:
        with ThreadPoolExecutor(FILE_THREADS, "bpnp-file") as files, contextlib.closing(queue):
            dispatch(tasks, lambda task: files.submit(deblur_file, task, queue), lambda: 2 * FILE_THREADS, finish)

    with ThreadPoolExecutor(1 + len(others), "bpnp-pipeline") as threads, contextlib.closing(queue):
        feeding = threads.submit(feed)
        for solver in others:
            threads.submit(contextvars.copy_context().run, queue.serve, solver)
        queue.serve(first)
    feeding.result()
