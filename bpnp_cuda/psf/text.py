"""A PSF as a table of numbers in text, as NumPy, MATLAB, ImageJ, pandas and spreadsheets save one."""

import csv
import re
from pathlib import Path

import numpy as np

_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*|^```.*")  # but not a spreadsheet's error, such as #DIV/0!
_TYPED = str.maketrans({"−": "-", "[": " ", "]": " ", "\xa0": " ", "\x1a": None})


def _split(lines: list[str]) -> list[list[str]]:
    """The cells of each line. The separator is the one that the lines of numbers use."""
    body = [line.strip().rstrip(";") for line in lines if re.fullmatch(r"[-+\d\s.,;|eE\"']*\d[\s.,;|\"']*", line)]
    sample = "\n".join(body)
    separator = next((mark for mark in ";\t|" if mark in sample), None)
    if separator is None and "," in sample and not re.search(r"\d +[-+]?\d", sample):
        separator = ","
    if separator is None:
        return [line.rstrip("; ").split() for line in lines]
    lines = lines if separator == ";" else [line.rstrip("; ") for line in lines]
    return [
        [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
        for line in lines
    ]


def _number(cell: str) -> float | None:
    try:
        return float(cell.strip("\"'").replace(",", "."))
    except ValueError:
        return None


def _counts(values: np.ndarray) -> bool:
    return len(values) > 2 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _grid(lines: list[str]) -> tuple[np.ndarray, list[int], bool]:
    """The cells below any titles and column names, the number of each row's line, and whether there were such words."""
    rows = {number: cells for number, cells in enumerate(_split(lines), 1) if any(cells)}
    count = len(rows)
    for number, cells in list(rows.items()):
        numeric = [_number(cell) is not None for cell in cells if cell]
        if numeric[0] or 2 * sum(numeric) > len(numeric):
            break
        del rows[number]
    if not rows:
        raise ValueError("it holds no rows of numbers; save one row of the PSF on each line")
    width = max(map(len, rows.values()))
    grid = np.array([cells + [""] * (width - len(cells)) for cells in rows.values()], object)
    used = np.flatnonzero((grid != "").any(0))
    return grid[:, used[0] : used[-1] + 1], list(rows), len(rows) < count


def _refuse_unclear_marks(grid: np.ndarray) -> None:
    marked = [cell for cell in grid.flat if "," in cell or "." in cell]
    grouped = marked and all(re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell) for cell in marked)
    if grouped and ("," in marked[0] or any(cell.isdigit() and len(cell) > 1 for cell in grid.flat)):
        raise ValueError(f"{marked[0]!r} may be thousands or a decimal; save the numbers without a thousands mark")
    if grid.shape[1] == 2 and not marked and set(grid[:, 0]) == {"0"}:
        raise ValueError("it may be two columns, or one with decimal commas; save it with decimal points")


def read_text(path: Path) -> np.ndarray:
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is UTF-16 or not text; save it as UTF-8")
    grid, numbers, labelled = _grid([_COMMENT.sub("", line) for line in text.translate(_TYPED).splitlines()])
    table = np.array([[_number(cell) for cell in cells] for cells in grid], float)
    if grid[0, 0] == "" and _counts(table[0, 1:]):  # numbered columns and rows
        grid, table, numbers = grid[1:, 1:], table[1:, 1:], numbers[1:]
    for row, column in np.argwhere(~np.isfinite(table))[:1]:
        found = repr(grid[row, column][:40]) if grid[row, column] else "nothing"
        raise ValueError(f"line {numbers[row]} has {found} in column {column + 1}; fill every row with plain numbers")
    _refuse_unclear_marks(grid)
    if min(table.shape) > 1 and _counts(table[0]):
        if (table[1:] % 1 == 0).all():
            raise ValueError(f"line {numbers[0]} counts up, as column numbers do; remove it, or save the PSF as .npy")
        table = table[1:]
    if min(table.shape) > 1 and _counts(table[:, 0]):
        if not labelled and (table[:, 1:] % 1 == 0).all():
            raise ValueError("column 1 counts up, as row numbers do; remove it, or save the PSF as .npy")
        table = table[:, 1:]
    return table
