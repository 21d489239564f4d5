"""A job's books: which files need work, and what becomes of each that ends. It runs in one thread at a time."""

import errno
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bpnp_cuda.batch import report
from bpnp_cuda.batch.identity import Identity, digest, stamp_of
from bpnp_cuda.batch.plan import Entry, Plan
from bpnp_cuda.batch.progress import Progress
from bpnp_cuda.batch.psf_folder import PsfFolder
from bpnp_cuda.batch.record import NotOursError, Record, Row, new_partial
from bpnp_cuda.batch.settings import Settings
from bpnp_cuda.batch.summary import Failure, Summary
from bpnp_cuda.batch.work import Task, Written

_FULL = (errno.ENOSPC, errno.EDQUOT)


@dataclass
class Job:
    plan: Plan
    record: Record
    settings: Settings
    summary: Summary
    progress: Progress
    failed: set[int] = field(default_factory=set)

    def _fail(self, entry: Entry, reason: str | Exception) -> None:
        if isinstance(reason, OSError) and reason.errno in _FULL:
            raise reason
        self.failed.add(entry.number)
        self.summary.failures.append(failure := Failure(entry.source, str(reason)))
        self.progress.fail(failure)

    def _recipe(self, entry: Entry) -> tuple[bytes, Path | None]:
        if not isinstance(self.plan.psf, PsfFolder):
            return self.settings.fingerprint, None
        psf_file = self.plan.psf.find(entry.source, entry.relative)
        return self.settings.fingerprint + digest(psf_file), psf_file

    def _is_done(self, entry: Entry, status: os.stat_result) -> bool:
        row, source = self.record.own_row(entry.name, status), os.fsencode(entry.source)
        # Two folders' files can share name, size and times, so only the content vouches for a file at another path.
        if Identity(row.source_stamp, row.source_digest).matches(source, entry.stamp, moved=row.source != source):
            if (row.source, row.source_stamp) != (source, entry.stamp):
                self.record.save(row._replace(source=source, source_stamp=entry.stamp))
            return row.recipe == self._recipe(entry)[0]
        if row.source != source:
            raise ValueError(
                f"{self.record.output / entry.name} was made from another picture, {os.fsdecode(row.source)}; "
                "delete it, or choose another output folder"
            )
        return False

    def sort_out(self) -> None:
        """Finds the files that need work, before any is done."""
        for failure in self.summary.failures:
            self.progress.fail(failure)
        if self.record.ignores_case:
            self.plan.check_case()
        for entry in self.plan.entries():
            try:
                if (status := self.record.status(entry.name)) and self._is_done(entry, status):
                    self.summary.up_to_date += 1
                    continue
                self._recipe(entry)
            except (ValueError, OSError) as error:
                self._fail(entry, error)
            else:
                self.plan.want(entry)
                self.progress.expect(entry.size)

    def tasks(self) -> Iterator[Task]:
        spacing = -(-self.progress.files // report.SAMPLES)
        for index, entry in enumerate(self.plan.entries(only_wanted=True)):
            try:
                yield Task(entry, self.record.output, *self._recipe(entry), sampled=index % spacing == 0)
            except (ValueError, OSError) as error:
                self._fail(entry, error)

    def finish(self, ended: list[tuple[Task, Written | str]]) -> None:
        """Publishes the files that ended together, for one wait on the disk."""
        ready = []
        for task, outcome in ended:
            self.progress.end(task.entry.number, task.entry.size)
            try:
                if isinstance(outcome, str):
                    raise ValueError(outcome)
                self.record.make_way(task.entry.name)
                ready.append((task.entry, outcome))
            except (ValueError, OSError) as error:
                self._fail(task.entry, error)
        if ready:
            self.record.enter(written.row for _, written in ready)
        for entry, (partial, row, other_type) in ready:
            try:
                self.record.publish(partial, row)
            except (ValueError, OSError) as error:
                self._fail(entry, error)
                continue
            self.summary.written += 1
            self.summary.pixels += row.pixels
            self.summary.clipped += row.clipped
            self.summary.clipped_files += row.clipped > 0
            self.summary.other_type += other_type
        self.progress.refresh()

    def discard_report(self) -> None:
        """Before any work, so that a run that is cut off leaves no report of an earlier one."""
        try:
            self.record.make_way(report.NAME)
        except NotOursError:
            return

    def write_report(self, settings: str) -> None:
        """A run that changes nothing leaves the report as it is; so does any run, if the file is not ours."""
        output = self.record.output
        state = repr((self.settings.fingerprint, self.plan.count, self.summary.failures)).encode(errors="replace")
        recipe = hashlib.sha256(state).digest()[:16]
        try:
            status = self.record.status(report.NAME)
            if not status or self.record.own_row(report.NAME, status).recipe != recipe:
                entries = (entry for entry in self.plan.entries() if entry.number not in self.failed)
                rows = filter(None, (self.record.row(entry.name) for entry in entries))
                partial = new_partial(output)
                with partial.open("x", encoding="utf-8") as file:
                    file.write(report.render(self.summary, settings, rows))
                    file.flush()
                    os.fsync(file.fileno())
                row = Row(os.fsencode(report.NAME), stamp_of(partial.stat()), digest(partial), recipe=recipe)
                self.record.make_way(report.NAME)
                self.record.enter([row])
                self.record.publish(partial, row)
        except NotOursError:
            return
        self.summary.report = output / report.NAME
