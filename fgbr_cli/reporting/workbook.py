"""A traffic study as an Excel workbook: numbers and dates are typed cells, and text stays text."""

import io
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from datetime import date, datetime, timedelta
from itertools import chain, islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import cv2
import numpy as np
from xlsxwriter import Workbook
from xlsxwriter.worksheet import Worksheet

from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.reporting.charts import SCREEN_DPI, encode_figure
from fgbr_cli.reporting.escaping import escape_unprintable
from fgbr_cli.reporting.study import Block, Cell, CellFormat, Chart, Column, DataSheet, Study, Table
from fgbr_cli.reporting.worksheet_rows import EncodedRows, encode_rows, insert_rows
from fgbr_cli.video.images import JPEG_QUALITY_PREVIEW, encode_image

_MAX_DATA_ROWS = 1_048_575  # Excel's limit, less the header
_NAVY, _GRAY = "#17365d", "#5a6270"
_WIDTH_SAMPLE_ROWS = 1000  # whose text sets the column widths of a data sheet
# Column widths are multiples of this font's digit width, which XlsxWriter takes to be 7 pixels.
# Verdana's usual substitute has the same digits, so images keep their shape without it.
_DEFAULT_FONT = {"font_name": "Verdana", "font_size": 8}
_ROW_PIXELS = 21
_CHART_PIXELS = 900  # the longer side
_LABEL_WIDTH, _VALUE_WIDTH = 26, 14  # characters
_PARAGRAPH_COLUMNS = 9
_PARAGRAPH_LINE_LENGTH = 135  # characters that fit in `_PARAGRAPH_COLUMNS`
_NUMBER_FORMATS = {
    CellFormat.COUNT: "#,##0",
    CellFormat.ONE_DECIMAL: "0.0",
    CellFormat.TWO_DECIMALS: "0.00",
    CellFormat.PERCENT: "0.0%",
    CellFormat.MINUTE: "yyyy-mm-dd hh:mm",
    CellFormat.TIME_OF_DAY: "hh:mm",
    CellFormat.TIME: "yyyy-mm-dd hh:mm:ss",
}
_HEADER_STYLE = {"bold": True, "font_color": "white", "bg_color": _NAVY, "text_wrap": True}


def save_workbook(path: Path, study: Study, data_sheets: Iterable[DataSheet]) -> None:
    """Write a worksheet for each section, with cameras one below another, then the data sheets."""
    buffer = io.BytesIO()
    workbook = Workbook(buffer, {"in_memory": True, "default_format_properties": _DEFAULT_FONT})
    workbook.set_properties({"title": escape_unprintable(study.title)})
    styles = _StyleCache(workbook)
    _write_report_sheets(workbook, styles, study)
    with ExitStack() as stack:
        rows_by_sheet = {}
        for sheet in data_sheets:
            for title, rows in _split_rows(sheet):
                worksheet = _add_worksheet(workbook, title)
                stream = stack.enter_context(TemporaryFile(dir=path.parent))
                rows_by_sheet[worksheet.index] = _write_data_sheet(
                    worksheet, styles, replace(sheet, rows=rows), stream
                )
        workbook.close()
        insert_rows(buffer, path, rows_by_sheet)


def _write_report_sheets(workbook: Workbook, styles: "_StyleCache", study: Study) -> None:
    sections_by_title = defaultdict(list)
    for camera in study.cameras:
        for section in camera.sections:
            sections_by_title[section.title].append((camera, section))
    for index, (title, sections) in enumerate(sections_by_title.items()):
        sheet = _ReportSheet(_add_worksheet(workbook, title), styles)
        sheet.write_heading(study.title if index == 0 else title, 16)
        for note in study.notes:
            sheet.write_paragraph(note)
        for camera, section in sections:
            sheet.write_heading(camera.name, 13, has_space_above=True)
            if index == 0:
                sheet.write_paragraph(camera.description)
                sheet.write_paragraph("; ".join(map(" ".join, camera.key_figures)) + ".")
            for block in section.blocks:
                sheet.write_block(block)
    sheet = _ReportSheet(_add_worksheet(workbook, "Method"), styles)
    sheet.write_heading("Method", 16)
    for topic, paragraph in study.method:
        sheet.write_heading(topic, 11, has_space_above=True)
        sheet.write_paragraph(paragraph)


class _StyleCache:
    """One XlsxWriter format for each combination of properties."""

    def __init__(self, workbook: Workbook) -> None:
        self._workbook = workbook
        self._formats: dict[tuple[tuple[str, Any], ...], Any] = {}

    def get_format(self, **properties: Any) -> Any:
        key = tuple(properties.items())
        if key not in self._formats:
            self._formats[key] = self._workbook.add_format(
                {"valign": "vcenter", "font_size": 9, **properties}
            )
        return self._formats[key]

    def get_cell_format(self, column: Column, value: Cell, **properties: Any) -> Any:
        number_format = _NUMBER_FORMATS.get(column.format, "@")
        if isinstance(value, timedelta):
            number_format = "[hh]:mm:ss"
        elif isinstance(value, date) and not isinstance(value, datetime):
            number_format = "yyyy-mm-dd"
        properties.setdefault("bold", column.is_total)
        return self.get_format(**properties, num_format=number_format, align=_get_alignment(column))

    def write_header(self, worksheet: Worksheet, row_index: int, columns: Sequence[Column]) -> None:
        for column_index, column in enumerate(columns):
            style = self.get_format(**_HEADER_STYLE, align=_get_alignment(column))
            _write_text(worksheet, row_index, column_index, column.title, style)


class _ReportSheet:
    """Writes headings, paragraphs, tables and charts from the top of a worksheet down."""

    def __init__(self, worksheet: Worksheet, styles: _StyleCache) -> None:
        self._worksheet, self._styles = worksheet, styles
        self._row_index = 0
        worksheet.hide_gridlines(2)
        worksheet.set_column(0, 1, _LABEL_WIDTH)
        worksheet.set_column(2, 120, _VALUE_WIDTH)

    def write_heading(self, text: str, font_size: int, *, has_space_above: bool = False) -> None:
        self._row_index += has_space_above
        self._worksheet.set_row(self._row_index, font_size * 1.6)
        style = self._styles.get_format(bold=True, font_size=font_size, font_color=_NAVY)
        _write_text(self._worksheet, self._row_index, 0, text, style)
        self._row_index += 1

    def write_paragraph(self, text: str) -> None:
        style = self._styles.get_format(text_wrap=True, font_color=_GRAY, valign="top")
        row_index = self._row_index
        self._worksheet.set_row(row_index, 15 * math.ceil(len(text) / _PARAGRAPH_LINE_LENGTH))
        self._worksheet.merge_range(row_index, 0, row_index, _PARAGRAPH_COLUMNS - 1, "", style)
        _write_text(self._worksheet, row_index, 0, text, style)
        self._row_index += 1

    def write_block(self, block: Block) -> None:
        if isinstance(block, str):
            self.write_paragraph(block)
            return
        self.write_heading(block.title, 11, has_space_above=True)
        if isinstance(block, Table):
            self._write_table(block)
        else:
            self._insert_chart(block)
        if block.note:
            self.write_paragraph(block.note)

    def _write_table(self, table: Table) -> None:
        value_titles = (column.title for column in table.columns[2:])
        line_count = math.ceil(max(map(len, value_titles), default=1) / (_VALUE_WIDTH - 4))
        self._worksheet.set_row(self._row_index, 3 + 15 * line_count)
        self._styles.write_header(self._worksheet, self._row_index, table.columns)
        for row_number, row in enumerate(table.rows, 1):
            properties: dict[str, Any] = {"bottom": 1, "bottom_color": "#d5d9e0", "shrink": True}
            if table.total_row_step and row_number % table.total_row_step == 0:
                properties |= {"bold": True, "bg_color": "#eef1f6"}
            for column_index, value in enumerate(row):
                style = self._styles.get_cell_format(
                    table.columns[column_index], value, **properties
                )
                _write_cell(
                    self._worksheet, self._row_index + row_number, column_index, value, style
                )
        self._row_index += 1 + len(table.rows)

    def _insert_chart(self, chart: Chart) -> None:
        data = encode_figure(chart.figure, "png")
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        assert pixels is not None
        height, width = pixels.shape[:2]
        dpi = SCREEN_DPI  # Excel scales an image by the resolution in its header
        if chart.background is not None:
            opacity = pixels[..., 3] / np.float32(255)
            overlay = cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGB)
            background = resize_image(chart.background, (width, height))
            image = cv2.blendLinear(overlay, background, opacity, 1 - opacity)
            data, dpi = encode_image(image, ".jpg", JPEG_QUALITY_PREVIEW), 96
        scale = _CHART_PIXELS / max(width, height)
        options = {
            "image_data": io.BytesIO(data),
            "x_scale": scale * dpi / 96,
            "y_scale": scale * dpi / 96,
            "object_position": 2,
            "description": escape_unprintable(chart.title),
        }
        self._worksheet.insert_image(self._row_index, 0, "chart", options)
        self._row_index += math.ceil(height * scale / _ROW_PIXELS)


def _add_worksheet(workbook: Workbook, title: str) -> Worksheet:
    worksheet = workbook.add_worksheet(title)
    worksheet.set_default_row(_ROW_PIXELS * 0.75)  # points
    worksheet.set_paper(9)  # A4
    worksheet.fit_to_pages(1, 0)
    worksheet.set_footer("&L&A&RPage &P of &N")
    return worksheet


def _split_rows(sheet: DataSheet) -> Iterator[tuple[str, Iterator[Sequence[Cell]]]]:
    """Yield each worksheet's title and rows. Rows past Excel's limit continue on the next."""
    rows = iter(sheet.rows)
    yield sheet.title, islice(rows, _MAX_DATA_ROWS)
    for number, first_row in enumerate(rows, 2):
        yield f"{sheet.title} {number}", chain([first_row], islice(rows, _MAX_DATA_ROWS - 1))


def _write_data_sheet(
    worksheet: Worksheet, styles: _StyleCache, sheet: DataSheet, stream: IO[bytes]
) -> EncodedRows:
    """Write the header and its filters to `worksheet`, and the rows to `stream`."""

    def get_style_index(column_index: int, value: Cell) -> int:
        return styles.get_cell_format(sheet.columns[column_index], value)._get_xf_index()

    worksheet.set_landscape()
    worksheet.repeat_rows(0)
    worksheet.freeze_panes(1, 0)
    styles.write_header(worksheet, 0, sheet.columns)
    rows = iter(sheet.rows)
    first_rows = list(islice(rows, _WIDTH_SAMPLE_ROWS))
    encoded = encode_rows(stream, chain(first_rows, rows), len(sheet.columns), get_style_index)
    worksheet.autofilter(0, 0, encoded.row_count, len(sheet.columns) - 1)
    for index, column in enumerate(sheet.columns):
        values = (row[index] for row in first_rows)
        lengths = (len(value) + 2 for value in values if isinstance(value, str))
        min_length = 20 if column.format is CellFormat.TIME else len(column.title) + 4
        worksheet.set_column(index, index, min(1.25 * max([min_length, *lengths]), 55))
        if encoded.row_count and (choices := sheet.choices.get(column.title)):
            validation = {"validate": "list", "source": list(choices)}
            worksheet.data_validation(1, index, encoded.row_count, index, validation)
    return encoded


def _write_cell(worksheet: Worksheet, row: int, column: int, value: Cell, style: Any) -> None:
    """No text is taken for a formula, a number or a link."""
    if isinstance(value, str):
        _write_text(worksheet, row, column, value, style)
    else:
        worksheet.write(row, column, value, style)


def _write_text(worksheet: Worksheet, row: int, column: int, text: str, style: Any) -> None:
    text = escape_unprintable(text)
    # XlsxWriter takes a string in <r>...</r> for rich-text XML, and would not escape it.
    is_rich_text = text.startswith("<r>") and text.endswith("</r>")
    worksheet.write_string(row, column, f"{text} " if is_rich_text else text, style)


def _get_alignment(column: Column) -> str:
    return "left" if column.is_label else "right"
