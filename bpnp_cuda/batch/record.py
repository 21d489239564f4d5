"""The output folder's record of which files we wrote, from what, and how. Whoever holds it open owns the folder.

An output is written under `.bpnp/partial`, entered in the record, and only then given its name. So wherever a run is
cut off, a file that has its name is whole and recorded. An entry without its file just means work to do.
"""

import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from bpnp_cuda.batch.identity import Identity, stamp_of

FOLDER = ".bpnp"
VERSION = 1


class Row(NamedTuple):
    name: bytes
    stamp: str
    digest: bytes
    source: bytes = b""
    source_stamp: str = ""
    source_digest: bytes = b""
    recipe: bytes = b""  # the settings and the PSF
    pixels: int = 0
    noise: float = 0
    clipped: int = 0
    seconds: float = 0
    before: bytes | None = None  # a sample for the report, as PNG
    after: bytes | None = None


class NotOursError(ValueError):
    def __init__(self, target: Path) -> None:
        super().__init__(f"{target} exists, and bpnp did not write it or it has been edited since; move it away")


def new_partial(output: Path) -> Path:
    return output / FOLDER / "partial" / f"{uuid.uuid4().hex}.part"


class Record:
    def __init__(self, output: Path) -> None:
        self.output, self.partial = output, new_partial(output).parent
        self.partial.mkdir(parents=True, exist_ok=True)
        self.ignores_case = (output / FOLDER.upper()).exists()
        self.database = sqlite3.connect(self.location(output), timeout=0.5, check_same_thread=False)
        try:
            self._open()
        except BaseException:
            self.database.close()
            raise
        for leftover in self.partial.iterdir():
            leftover.unlink(missing_ok=True)

    @staticmethod
    def location(output: Path) -> Path:
        return output / FOLDER / "record.sqlite"

    def _open(self) -> None:
        where = repr(str(self.location(self.output)))
        try:
            # The lock lasts as long as the process. It also spares the log its shared memory, which NFS lacks.
            self.database.executescript("PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; BEGIN EXCLUSIVE")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ValueError(f"another run is writing to {str(self.output)!r}; wait for it, or stop it") from None
            if error.sqlite_errorcode in (sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CORRUPT):
                raise ValueError(f"the record {where} is damaged; choose a new output folder") from None
            raise
        (version,) = self.database.execute("PRAGMA user_version").fetchone()
        if version == 0:
            self.database.execute(f"CREATE TABLE outputs ({', '.join(Row._fields)}, PRIMARY KEY (name))")
            self.database.execute(f"PRAGMA user_version = {VERSION}")
        elif version != VERSION:
            raise ValueError(f"the record {where} has format version {version}, not {VERSION}; upgrade bpnp_cuda")
        self.database.commit()

    def row(self, name: str) -> Row | None:
        found = self.database.execute("SELECT * FROM outputs WHERE name = ?", (os.fsencode(name),)).fetchone()
        return Row(*found) if found else None

    def save(self, row: Row) -> None:
        self.database.execute(f"REPLACE INTO outputs VALUES ({', '.join('?' * len(row))})", row)

    def status(self, name: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self.output}/{name}")
        except FileNotFoundError:
            return None

    def own_row(self, name: str, status: os.stat_result) -> Row:
        """The entry of an existing file, which must be as we left it."""
        row, stamp = self.row(name), stamp_of(status)
        if row is None or not Identity(row.stamp, row.digest).matches(f"{self.output}/{name}", stamp):
            raise NotOursError(self.output / name)
        if row.stamp != stamp:
            self.save(row := row._replace(stamp=stamp))
        return row

    def make_way(self, name: str) -> None:
        """Removes our earlier output of this name, which must not outlive its entry."""
        if status := self.status(name):
            self.own_row(name, status)
            (self.output / name).unlink()
        (self.output / name).parent.mkdir(parents=True, exist_ok=True)

    def enter(self, rows: Iterable[Row]) -> None:
        for row in rows:
            self.save(row)
        self.database.commit()

    def publish(self, partial: Path, row: Row) -> None:
        """Gives an entered file its name."""
        name = os.fsdecode(row.name)
        if self.status(name):
            raise NotOursError(self.output / name)
        self.save(row._replace(stamp=stamp_of(partial.rename(self.output / name).stat())))

    def close(self) -> None:
        shutil.rmtree(self.partial, ignore_errors=True)
        try:
            self.database.commit()
        finally:
            self.database.close()
