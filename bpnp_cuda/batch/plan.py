"""The list of inputs and their outputs' names. It lives in a temporary database, so that memory stays flat."""

import contextlib
import os
import sqlite3
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from bpnp_cuda import formats
from bpnp_cuda.batch.identity import stamp_of
from bpnp_cuda.batch.psf_folder import PsfFolder
from bpnp_cuda.batch.record import FOLDER
from bpnp_cuda.batch.summary import Failure, Summary


class Entry(NamedTuple):
    number: int
    source: str  # absolute
    relative: str  # to the folder that it was found under
    name: str  # of the output, relative to the output folder
    stamp: str
    size: int


def _node(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino}"


class Plan:
    def __init__(self, output: Path, summary: Summary, psf: PsfFolder | Path | None, keep_jpeg: bool) -> None:
        self.output, self.summary, self.psf, self.keep_jpeg = output, summary, psf, keep_jpeg
        self.psf_node = _node(psf.stat()) if isinstance(psf, Path) else None
        self.count = 0
        self.database = sqlite3.connect("", check_same_thread=False)
        self.database.executescript("""
            CREATE TABLE inputs (source, relative, name UNIQUE, stamp, size, node, folded, wanted DEFAULT 0);
            CREATE INDEX nodes ON inputs (node);
        """)

    def add_inputs(self, inputs: Sequence[Path]) -> None:
        skipped = [self.output, *([self.psf.path] if isinstance(self.psf, PsfFolder) else [])]
        nodes = {_node(folder.stat()) for folder in skipped if folder.is_dir()}
        for path in inputs:
            if not path.exists():
                raise ValueError(f"input {str(path)!r} does not exist; pass pictures or folders of them")
            if not path.is_dir():
                self._add(str(path.parent.resolve() / path.name), path.name, found=False)
            elif self.output.exists() and path.samefile(self.output):
                raise ValueError(f"output {str(self.output)!r} is an input folder; choose another, to keep the inputs")
            else:
                self._walk(str(path.resolve()), "", nodes | {_node(path.stat())})
        if not self.count and not self.summary.failures:
            raise ValueError(f"no pictures in {' '.join(map(str, inputs))[:200]}; pass {' '.join(formats.SUFFIXES)}")
        self._check_inputs_survive()

    def _walk(self, folder: str, prefix: str, skipped: set[str]) -> None:
        """`skipped` holds the folders above too, so that a link back to one ends the walk."""
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    try:
                        if not entry.is_dir():
                            self._add(entry.path, prefix + entry.name, found=True)
                        elif entry.name != FOLDER and (node := _node(entry.stat())) not in skipped:
                            self._walk(entry.path, f"{prefix}{entry.name}/", skipped | {node})
                    except OSError as error:
                        self.summary.failures.append(Failure(entry.path, f"it cannot be read: {error.strerror}"))
        except OSError as error:
            self.summary.failures.append(Failure(folder, f"it cannot be listed: {error.strerror}"))

    def _add(self, source: str, relative: str, found: bool) -> None:
        path = Path(source)
        kind = formats.SUFFIXES.get(path.suffix.lower())
        if kind is None or path.name.startswith("._"):  # macOS puts one of these beside each file on a memory card
            self.summary.passed_over[path.suffix.lower() or "without a suffix"] += 1
            return
        if not path.is_file():
            self.summary.failures.append(Failure(source, "it is a broken link, or not a regular file"))
            return
        status = path.stat()
        if (found and _node(status) == self.psf_node) or (isinstance(self.psf, PsfFolder) and self.psf.holds(path)):
            self.summary.passed_over["PSF"] += 1
            return
        name = relative.removesuffix(path.suffix) + ".png" if kind == "jpeg" and not self.keep_jpeg else relative
        folded = unicodedata.normalize("NFC", name).casefold()
        *names, folded_name = map(os.fsencode, (source, relative, name, folded))
        row = (*names, stamp_of(status), status.st_size, _node(status), folded_name)
        if self.database.execute("INSERT OR IGNORE INTO inputs VALUES (?, ?, ?, ?, ?, ?, ?, 0)", row).rowcount:
            self.count += 1
            return
        other, node = self.database.execute("SELECT source, node FROM inputs WHERE name = ?", names[2:]).fetchone()
        if node != _node(status):
            raise _collision(other, source, name)

    def check_case(self) -> None:
        """For an output folder that takes `A.png` and `a.png` for one name."""
        query = "SELECT min(source), max(source), name FROM inputs GROUP BY folded HAVING count(*) > 1"
        if row := self.database.execute(query).fetchone():
            raise _collision(*row)

    def _check_inputs_survive(self) -> None:
        for (name,) in self.database.execute("SELECT name FROM inputs") if self.output.exists() else ():
            target = os.fsencode(self.output) + b"/" + name
            with contextlib.suppress(OSError):
                node = _node(os.lstat(target))
                found = self.database.execute("SELECT 1 FROM inputs WHERE node = ?", (node,)).fetchone()
                if found or node == self.psf_node:
                    raise ValueError(
                        f"{os.fsdecode(target)!r} is an input, and would be overwritten; choose another output folder"
                    )

    def want(self, entry: Entry) -> None:
        self.database.execute("UPDATE inputs SET wanted = 1 WHERE rowid = ?", (entry.number,))

    def entries(self, only_wanted: bool = False) -> Iterator[Entry]:
        query = "SELECT rowid, source, relative, name, stamp, size FROM inputs WHERE wanted >= ? ORDER BY name"
        for number, source, relative, name, stamp, size in self.database.execute(query, (only_wanted,)):
            yield Entry(number, os.fsdecode(source), os.fsdecode(relative), os.fsdecode(name), stamp, size)

    def close(self) -> None:
        self.database.close()


def _collision(*names: str | bytes) -> ValueError:
    first, second, name = map(os.fsdecode, names)
    return ValueError(f"{first!r} and {second!r} would both be written as {name!r}; rename one, or run them apart")
