"""What a run did."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


def printable(text: str) -> str:
    """Text that cannot steer a terminal or break a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


class Failure(NamedTuple):
    path: str
    reason: str

    def __str__(self) -> str:
        return printable(f"{self.path}: {' '.join(self.reason.split())}")


@dataclass
class Summary:
    written: int = 0
    up_to_date: int = 0
    failures: list[Failure] = field(default_factory=list)
    passed_over: Counter[str] = field(default_factory=Counter)  # by suffix
    pixels: int = 0  # this and the next three count only the files written in this run
    clipped: int = 0
    clipped_files: int = 0
    other_type: int = 0  # files whose format cannot hold the type asked for
    seconds: float = 0
    report: Path | None = None

    def __str__(self) -> str:
        parts = [f"{counted(self.written, 'file')} deblurred in {self.seconds:.1f} s"]
        if self.up_to_date:
            parts.append(f"{self.up_to_date:,} already done")
        if self.failures:
            parts.append(f"{len(self.failures):,} failed")
        if self.passed_over:
            kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in self.passed_over.most_common(5))
            parts.append(f"{self.passed_over.total():,} passed over as not pictures ({kinds})")
        if self.clipped:
            parts.append(f"{counted(self.clipped, 'pixel')} clipped in {counted(self.clipped_files, 'file')}")
        if self.other_type:
            parts.append(f"{self.other_type:,} in a format that cannot hold the type asked for")
        return printable("; ".join(parts) + ".")
