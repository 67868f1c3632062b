"""The corrections that a reviewer makes to objects.csv: changed classes and rejections."""

import csv
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TextIO

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.text import check_size, translate_read_errors
from fgbr_cli.settings.classes import CLASSES, LABELS

_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
_DELIMITERS = ",;\t|"
_MAX_TITLE_ROWS = 50  # above the header
_REJECTION_CLASSES = ("rejected", "reject")
_TRUE_VALUES, _FALSE_VALUES = ("yes", "y", "x", "1", "true"), ("", "no", "n", "0", "false")


@dataclass(frozen=True)
class Corrections:
    """The rows of a corrections file, by object id."""

    path: Path | None = None
    row_numbers: dict[str, int] = field(default_factory=dict)  # of each object's first row
    labels: dict[str, tuple[str, ...]] = field(default_factory=dict)  # distinct, over its rows
    rejected_ids: set[str] = field(default_factory=set)

    def get_label(self, object_id: str, detected_label: str) -> str:
        """Return the corrected class. Changing it in one of an object's rows is enough."""
        changes = [label for label in self.labels.get(object_id, ()) if label != detected_label]
        if len(changes) > 1:
            raise FgbrError(
                f"the rows of {object_id} change its class to both {changes[0]} and {changes[1]}",
                path=self.path,
            )
        return changes[0] if changes else detected_label

    def check_ids(self, unknown_ids: Collection[str]) -> None:
        if unknown_ids:
            object_id = min(unknown_ids, key=self.row_numbers.__getitem__)
            others = f", nor {len(unknown_ids) - 1:,} more" if len(unknown_ids) > 1 else ""
            raise FgbrError(
                f"row {self.row_numbers[object_id]}: no object has the id {object_id[:80]!r}"
                f"{others}; corrections apply only to the detections that they were made from",
                path=self.path,
            )


def read_corrections(path: Path | str) -> Corrections:
    """Read the `object` column, with `class` or `rejected` or both, from a spreadsheet's CSV."""
    corrections = Corrections(path := Path(path))
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise FgbrError("is a workbook; save its Objects sheet as CSV, and pass that", path=path)
    # These columns are ASCII, so the encoding in which a spreadsheet saved the rest is irrelevant.
    with (
        translate_read_errors(path),
        path.open(encoding="utf-8-sig", errors="replace", newline="") as file,
    ):
        check_size(path)
        try:
            for row_number, object_id, label, rejected in _iterate_rows(file):
                _add_row(corrections, row_number, object_id, label, rejected)
        except csv.Error as error:
            raise ValueError(f"not a valid CSV file: {error}") from error
    return corrections


def _iterate_rows(file: TextIO) -> Iterator[tuple[int, str, str, str]]:
    """Yield each row's number and its `object`, `class` and `rejected` cells, in lower case."""
    header_number, delimiter, header = _find_header(file)
    for name in ("object", "class", "rejected"):
        if header.count(name) > 1:
            raise ValueError(f"row {header_number}: two columns are named {name!r}")
    reader = csv.reader(file, delimiter=delimiter, skipinitialspace=True)
    for row_number, row in enumerate(reader, header_number + 1):
        cells = dict(zip(header, row, strict=False))
        object_id, label, rejected = (
            cells.get(name, "").strip().lower() for name in ("object", "class", "rejected")
        )
        if (object_id or label or rejected) and object_id != "object":
            yield row_number, object_id, label, rejected


def _find_header(file: TextIO) -> tuple[int, str, list[str]]:
    for row_number, line in enumerate(islice(file, _MAX_TITLE_ROWS), 1):
        for delimiter in _DELIMITERS:
            row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            header = [cell.strip().lower() for cell in row]
            if "object" in header and ("class" in header or "rejected" in header):
                return row_number, delimiter, header
    raise ValueError(
        "has no header row with the column 'object' and the column 'class' or 'rejected'; "
        "save the object list as CSV in UTF-8"
    )


def _add_row(
    corrections: Corrections, row_number: int, object_id: str, label: str, rejected: str
) -> None:
    if not object_id:
        raise ValueError(f"row {row_number}: the object id is empty")
    if label and label not in (*LABELS, *_REJECTION_CLASSES):
        raise ValueError(
            f"row {row_number}: the class {label[:80]!r} is not one of "
            f"{', '.join(CLASSES)} or rejected"
        )
    if rejected not in (*_TRUE_VALUES, *_FALSE_VALUES):
        raise ValueError(f"row {row_number}: rejected is {rejected[:80]!r}; write yes, or nothing")
    corrections.row_numbers.setdefault(object_id, row_number)
    if rejected in _TRUE_VALUES or label in _REJECTION_CLASSES:
        corrections.rejected_ids.add(object_id)
    if label in LABELS and label not in (labels := corrections.labels.get(object_id, ())):
        corrections.labels[object_id] = (*labels, label)
