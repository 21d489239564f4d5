"""Whether a file is still the one that was seen before."""

import hashlib
import os
from typing import NamedTuple

PathName = str | bytes | os.PathLike[str]


def digest(path: PathName) -> bytes:
    with open(path, "rb") as file:  # noqa: PTH123
        return hashlib.file_digest(file, "sha256").digest()[:16]


def stamp_of(status: os.stat_result) -> str:
    """It has the change time too, which `cp -p` and `touch` cannot set back."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Identity(NamedTuple):
    stamp: str
    digest: bytes

    def matches(self, path: PathName, stamp: str, moved: bool = False) -> bool:
        """Reads the file only if it has the same size and another place or other times, as after a copy."""
        if stamp == self.stamp and not moved:
            return True
        return stamp.split()[0] == self.stamp.split()[0] and digest(path) == self.digest
