"""A PSF as a table of numbers in text, as NumPy, MATLAB, ImageJ, pandas and spreadsheets save one."""

import csv
import re
from pathlib import Path

import numpy as np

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


def read_text(path: Path) -> np.ndarray:
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError("it is UTF-16 or not text; save it as UTF-8")
    lines = [line.partition("#")[0] for line in text.translate(_TYPED).splitlines()]
    rows = {number: cells for number, cells in enumerate(_split(lines), 1) if any(cells)}
    labelled = False
    for number, cells in list(rows.items()):  # titles and column names
        numeric = [_number(cell) is not None for cell in cells if cell]
        if numeric[0] or (all(numeric[1:] or [False]) and len(numeric) > 2):
            break
        labelled = True
        del rows[number]
    if not rows:
        raise ValueError("it holds no rows of numbers; save one row of the PSF on each line")
    width = max(map(len, rows.values()))
    cells_of = np.array([cells + [""] * (width - len(cells)) for cells in rows.values()], object)
    cells_of = cells_of[:, (cells_of != "").any(0)]
    numbers = list(rows)
    table = np.array([[_number(cell) for cell in cells] for cells in cells_of], float)
    if cells_of[0, 0] == "" and _counts(table[0, 1:]):  # numbered columns and rows
        cells_of, table, numbers = cells_of[1:, 1:], table[1:, 1:], numbers[1:]
    for row, column in np.argwhere(np.isnan(table))[:1]:
        found = f"has {cells_of[row, column][:40]!r} in" if cells_of[row, column] else "has nothing in"
        raise ValueError(f"line {numbers[row]} {found} column {column + 1}; give every row the same count of numbers")
    commas = [cell for cell in cells_of.flat if "," in cell]
    if commas and all(re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise ValueError(f"{commas[0]!r} may be thousands or a decimal; save the numbers without commas in them")
    if min(table.shape) > 1 and _counts(table[0]):
        if (table[1:] % 1 == 0).all():
            raise ValueError(f"line {numbers[0]} counts up, as column numbers do; remove it, or save the PSF as .npy")
        table = table[1:]
    if min(table.shape) > 1 and _counts(table[:, 0]):
        if not labelled and (table[:, 1:] % 1 == 0).all():
            raise ValueError("column 1 counts up, as row numbers do; remove it, or save the PSF as .npy")
        table = table[:, 1:]
    return table
