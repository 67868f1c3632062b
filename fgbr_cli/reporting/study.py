"""The content of a traffic study, and its HTML page. `workbook` writes the same content."""

import enum
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import NamedTuple, TextIO

from matplotlib.figure import Figure

from fgbr_cli.reporting.charts import encode_figure
from fgbr_cli.reporting.pages import encode_data_uri, write_page
from fgbr_cli.structures import Array
from fgbr_cli.timestamps.clock import format_offset
from fgbr_cli.video.images import JPEG_QUALITY_PREVIEW, encode_image

# A time is a naive local datetime or, with no clock time, a timedelta from the first frame.
# None is an unknown value.
Cell = str | int | float | date | timedelta | None


class CellFormat(enum.Enum):
    TEXT = enum.auto()
    COUNT = enum.auto()
    ONE_DECIMAL = enum.auto()
    TWO_DECIMALS = enum.auto()
    PERCENT = enum.auto()  # of a fraction from 0 to 1
    TIME = enum.auto()  # to the second
    MINUTE = enum.auto()  # a time on a whole minute
    TIME_OF_DAY = enum.auto()  # likewise, shown without its date


class Column(NamedTuple):
    title: str
    format: CellFormat = CellFormat.COUNT
    is_total: bool = False

    @property
    def is_label(self) -> bool:
        """Whether the column identifies its rows, and so is aligned to the left."""
        return self.format in (CellFormat.TEXT, CellFormat.TIME, CellFormat.MINUTE)


@dataclass(frozen=True)
class Table:
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    total_row_step: int = 0  # each row whose number is a multiple of this is a total
    is_on_page: bool = True  # False for the values of a chart, which only the workbook lists


@dataclass(frozen=True)
class DataSheet:
    """A flat table that fills one worksheet. `rows` is iterated once."""

    title: str
    columns: Sequence[Column]
    rows: Iterable[Sequence[Cell]]
    choices: Mapping[str, Sequence[str]] = field(default_factory=dict)  # of editable columns


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure
    note: str = ""
    background: Array | None = None  # (height, width, 3) uint8 RGB behind a transparent figure


Block = Table | Chart | str  # a string is a paragraph


@dataclass(frozen=True)
class Section:
    title: str  # also the name of its worksheet
    blocks: Sequence[Block]


@dataclass(frozen=True)
class CameraStudy:
    name: str
    description: str
    key_figures: Sequence[tuple[str, str]]  # value and caption
    sections: Sequence[Section]
    # The page's appendix, or None if it would be too long. The workbook has data sheets instead.
    bin_tables: Sequence[Table] | None


class ReviewObject(NamedTuple):
    object_id: str
    detected_label: str
    confidence: float
    routes: str
    time: str
    speed: str
    camera: str
    file_name: str
    file_offset: str
    thumbnail: bytes | None  # JPEG


@dataclass(frozen=True)
class Review:
    objects: Sequence[ReviewObject]  # least certain first
    labels: Sequence[str]  # the classes that an object can be given
    # The corrections that are already applied, by object id: a class or "", and whether rejected.
    corrections: Mapping[str, tuple[str, bool]]


@dataclass(frozen=True)
class Study:
    title: str
    notes: Sequence[str]  # apply to every figure, such as the number of corrections
    cameras: Sequence[CameraStudy]
    method: Sequence[tuple[str, str]]  # topic and paragraph


def write_study_page(stream: TextIO, study: Study, review: Review | None) -> None:
    """Write one HTML file that holds its images, styles and script, and loads nothing."""
    write_page(
        stream,
        "study.html",
        study=study,
        review=review and _serialize_review(review),
        format_rows=_format_rows,
        encode_chart=lambda chart: encode_figure(chart.figure, "svg"),
        encode_background=lambda image: encode_image(image, ".jpg", JPEG_QUALITY_PREVIEW),
    )


def format_cell(value: Cell, cell_format: CellFormat) -> str:
    if type(value) is int and cell_format is CellFormat.COUNT:  # nearly every cell
        return f"{value:,}"
    if value is None:
        return "" if cell_format is CellFormat.TEXT else "\u2013"
    if isinstance(value, str):
        return value
    if isinstance(value, timedelta):
        return format_offset(value.total_seconds(), 0)
    if isinstance(value, datetime):
        patterns = {CellFormat.MINUTE: "%Y-%m-%d %H:%M", CellFormat.TIME_OF_DAY: "%H:%M"}
        return value.strftime(patterns.get(cell_format, "%Y-%m-%d %H:%M:%S"))
    if isinstance(value, date):
        return value.isoformat()
    if cell_format is CellFormat.PERCENT:
        # Rounded down, so that incomplete coverage never reads 100%.
        return "<0.1%" if 0 < value < 0.001 else f"{math.floor(value * 1000 + 0.01) / 10:g}%"
    digit_count = {CellFormat.ONE_DECIMAL: 1, CellFormat.TWO_DECIMALS: 2}.get(cell_format, 0)
    return f"{value:,.{digit_count}f}"


def _format_rows(table: Table) -> Iterator[Iterator[tuple[str, str]]]:
    """Yield the CSS class and the text of each cell, row by row."""
    css_classes = ["label" if c.is_label else "total" * c.is_total for c in table.columns]
    formats = [column.format for column in table.columns]
    for row in table.rows:
        yield zip(css_classes, map(format_cell, row, formats), strict=True)


def _serialize_review(review: Review) -> dict[str, object]:
    """Store each repeated string once, which halves the size of a page with many objects."""
    string_indices: dict[str, int] = {}

    def intern_string(text: str) -> int:
        return string_indices.setdefault(text, len(string_indices))

    rows = [
        [
            entry.object_id,
            round(entry.confidence, 2),
            entry.time,
            entry.file_offset,
            encode_data_uri(entry.thumbnail) if entry.thumbnail else "",
            *map(intern_string, (entry.detected_label, entry.routes, entry.speed)),
            *map(intern_string, (entry.camera, entry.file_name)),
        ]
        for entry in review.objects
    ]
    return {
        "labels": list(review.labels),
        "corrections": dict(review.corrections),
        "strings": list(string_indices),
        "rows": rows,
    }
