"""CSV files in which a spreadsheet finds no formula."""

import csv
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TextIO

from fgbr_cli.reporting.escaping import escape_unprintable

Cell = str | int | float


def write_csv(stream: TextIO, header: Sequence[str] | None, rows: Iterable[Sequence[Cell]]) -> None:
    """Write `header` and `rows`. A `header` of None appends to a file that already has one."""
    writer = csv.writer(stream, lineterminator="\n")
    if header is not None:
        writer.writerow(header)
    writer.writerows(
        [_escape_formula(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )


@lru_cache(maxsize=4096)
def _escape_formula(cell: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    cell = escape_unprintable(cell)
    if ";" in cell:  # where the decimal mark is a comma, a semicolon starts a new cell
        return ";".join(map(_escape_formula, cell.split(";")))
    return f"'{cell}" if cell.lstrip(' "').startswith(("=", "+", "-", "@")) else cell
