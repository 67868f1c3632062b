"""The rows of long worksheets, encoded as SpreadsheetML and inserted into a finished workbook.

XlsxWriter takes over ten times as long for each cell, which for a week's objects is longer than
counting them. It still writes every other part of these worksheets, and the styles.
"""

import re
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import lru_cache, partial
from operator import call
from pathlib import Path
from typing import IO
from xml.sax.saxutils import escape
from zipfile import ZIP64_LIMIT, ZIP_DEFLATED, ZipFile

from fgbr_cli.reporting.escaping import escape_unprintable
from fgbr_cli.reporting.study import Cell

_EPOCH = datetime(1899, 12, 30)  # of Excel's serial dates
_DAY = timedelta(days=1)
_CHARACTER_ESCAPE = re.compile("_(?=x[0-9a-fA-F]{4}_)")  # Excel reads _x0041_ as "A"
_COMPRESSION_LEVEL = 3
_CACHED_CELL_COUNT = 1024  # in each column


@dataclass(frozen=True)
class EncodedRows:
    stream: IO[bytes]
    row_count: int


def encode_rows(
    stream: IO[bytes],
    rows: Iterable[Sequence[Cell]],
    column_count: int,
    get_style_index: Callable[[int, Cell], int],
) -> EncodedRows:
    """Write `rows` to `stream` as the rows below a header. A None cell is empty.

    Args:
        get_style_index: Takes a column index and a value. It is called once for each type of
            value in each column.
    """
    encoders = [_create_encoder(partial(get_style_index, index)) for index in range(column_count)]
    row_count = 0
    for row_count, row in enumerate(rows, 1):
        stream.write(f'<row r="{row_count + 1}">{"".join(map(call, encoders, row))}</row>'.encode())
    return EncodedRows(stream, row_count)


def insert_rows(workbook_file: IO[bytes], path: Path, rows: Mapping[int, EncodedRows]) -> None:
    """Copy a workbook to `path`, with `rows`, by worksheet index, below those sheets' headers."""
    rows_by_name = {f"xl/worksheets/sheet{index + 1}.xml": each for index, each in rows.items()}
    with (
        ZipFile(workbook_file) as source,
        ZipFile(path, "w", ZIP_DEFLATED, compresslevel=_COMPRESSION_LEVEL) as target,
    ):
        for name in source.namelist():
            if (encoded := rows_by_name.get(name)) is None:
                target.writestr(name, source.read(name))
                continue
            head, end_tag, tail = source.read(name).partition(b"</sheetData>")
            last_row = encoded.row_count + 1
            head = re.sub(rb'(<dimension ref="A1:[A-Z]+)1"', rb'\g<1>%d"' % last_row, head)
            is_large = encoded.stream.tell() > ZIP64_LIMIT // 2
            encoded.stream.seek(0)
            with target.open(name, "w", force_zip64=is_large) as member:
                member.write(head)
                shutil.copyfileobj(encoded.stream, member)
                member.write(end_tag + tail)


def _create_encoder(get_style_index: Callable[[Cell], int]) -> Callable[[Cell], str]:
    """Return a function from one column's values to the XML of their cells.

    Cells omit their optional reference, such as B7, so that the XML of a value can be cached.
    """
    style_indices: dict[type, int] = {}

    @lru_cache(maxsize=_CACHED_CELL_COUNT, typed=True)
    def encode_cell(value: Cell) -> str:
        if value is None:
            return "<c/>"
        if (style_index := style_indices.get(type(value))) is None:
            style_index = style_indices[type(value)] = get_style_index(value)
        if isinstance(value, str):  # an inline string is never evaluated as a formula
            text = _CHARACTER_ESCAPE.sub("_x005F_", escape(escape_unprintable(value)))
            space = ' xml:space="preserve"' if text != text.strip() else ""
            return f'<c s="{style_index}" t="inlineStr"><is><t{space}>{text}</t></is></c>'
        if isinstance(value, datetime):
            value = value - _EPOCH
        number = value / _DAY if isinstance(value, timedelta) else f"{value:.10g}"
        return f'<c s="{style_index}"><v>{number}</v></c>'

    return encode_cell
