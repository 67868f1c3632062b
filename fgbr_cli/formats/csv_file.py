"""CSV detections: one row per box.

The last row's `metadata` cell has the source and the summary as Base64-encoded JSON, which has no
delimiter, quote or decimal mark for other tools to change. A file without rows has that text in
the column's heading.
"""

import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import islice, pairwise, repeat
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fgbr_cli.formats import rows
from fgbr_cli.formats.detection_file import (
    DetectionFile,
    check_range,
    format_colors,
    parse_colors,
    parse_label,
    round_boxes,
    round_scores,
    unpack_colors,
)
from fgbr_cli.formats.json_schema import Metadata
from fgbr_cli.formats.text import iter_lines
from fgbr_cli.structures import NO_TRACK, Array, Detections, FrameResult, Gap, Source, Summary

REQUIRED_COLUMNS = (
    *("frame", "time", "x1", "y1", "x2", "y2", "label", "score", "track", "interpolated"),
)
_HEADER = ",".join([*REQUIRED_COLUMNS, "colors", "metadata"]).encode()
_METADATA_PREFIX = "fgbr:"
_METADATA_CELL = re.compile(rf"{_METADATA_PREFIX}(eyJ[\w=-]*)")  # "eyJ" encodes the start of JSON
_MAX_GAP_COUNT = 150  # so that the metadata fits in a spreadsheet cell of 32,767 characters
_MAX_TITLE_LINES = 10
_BOOLEANS = {"": 0, "0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}


class CsvWriter:
    def __init__(self, stream: BinaryIO, source: Source) -> None:
        self._stream = stream
        self._metadata = Metadata(source)
        self._has_rows = False
        stream.write(_HEADER)  # each line stays unterminated, so that `close` can extend the last

    def write(self, result: FrameResult) -> None:
        self._metadata.add_frame(result)
        if not (detections := result.detections):
            return
        lines = rows.encode_rows(
            repeat(f"{result.number},{result.time:.6f}"),
            *round_boxes(detections.boxes).T.tolist(),
            detections.names,
            round_scores(detections),
            [track or "" for track in detections.tracks.tolist()],
            detections.interpolated.tolist(),
            format_colors(detections),
            repeat(""),
        )
        self._stream.write(b"\n" + lines[:-1])
        self._has_rows = True

    def close(self, summary: Summary) -> None:
        summary = replace(summary, gaps=_limit_gap_count(summary.gaps))
        cell = (
            _METADATA_PREFIX + urlsafe_b64encode(self._metadata.encode(summary).encode()).decode()
        )
        self._stream.write(f"{'' if self._has_rows else '='}{cell}\n".encode())


def _limit_gap_count(gaps: tuple[Gap, ...]) -> tuple[Gap, ...]:
    """Merge gaps across the shortest intervals until at most `_MAX_GAP_COUNT` remain."""
    if len(gaps) <= _MAX_GAP_COUNT:
        return gaps
    intervals = [later.start - earlier.end for earlier, later in pairwise(gaps)]
    starts = np.sort(np.argsort(intervals)[1 - _MAX_GAP_COUNT :]) + 1
    groups = (gaps[start:end] for start, end in pairwise([0, *starts.tolist(), len(gaps)]))
    return tuple(
        Gap(group[0].start, max(gap.end for gap in group), f"{len(group)} gaps, merged")
        if len(group) > 1
        else group[0]
        for group in groups
    )


def read_csv(path: Path) -> DetectionFile:
    header_number, delimiter, headings = _find_header(path)
    names = [*REQUIRED_COLUMNS, "colors"] if "colors" in headings else REQUIRED_COLUMNS
    column_indices = {name: headings.index(name) for name in names}
    parsers = {
        "label": parse_label,
        "track": _parse_track,
        "interpolated": _parse_boolean,
        "colors": parse_colors,
    }
    converters = {column_indices[name]: parsers[name] for name in parsers.keys() & names}
    padding = delimiter * len(headings)  # restores the empty trailing cells that were stripped
    metadata_cells: dict[str, int] = {}  # with their line numbers

    def iter_row_lines() -> Iterator[rows.NumberedLine]:
        for line_number, line in rows.iter_data_lines(path):
            if _METADATA_PREFIX in line and (match := _METADATA_CELL.search(line)):
                metadata_cells[match[1]] = line_number
            if line_number > header_number:
                yield line_number, line + padding

    def iter_blocks() -> Iterator[Array]:
        usecols = list(column_indices.values())
        return rows.parse_blocks(
            iter_row_lines(), delimiter, usecols=usecols, converters=converters
        )

    table = rows.FrameTable(path, iter_blocks)
    metadata = _parse_metadata(metadata_cells) or Metadata(
        Source(str(path), 0, 0, frames=table.frame_count), Summary(table.frame_count)
    )

    def read_frames() -> Iterator[FrameResult]:
        results = table.iter_results(_convert_block)
        return rows.insert_empty_frames(metadata.add_boundary_frames(results))

    is_tracked = bool(table.frame_count and table.column_max[8] > NO_TRACK)
    return DetectionFile(path, "csv", metadata.source, metadata.summary, read_frames, is_tracked)


def _find_header(path: Path) -> tuple[int, str, list[str]]:
    """Return the header's line number, its delimiter and its lower-case headings."""
    missing_names = list(REQUIRED_COLUMNS)
    for line_number, line in islice(iter_lines(path), _MAX_TITLE_LINES):
        delimiter = rows.find_delimiter(line) or ","
        headings = [heading.strip(' "').lower() for heading in line.split(delimiter)]
        missing_here = [name for name in REQUIRED_COLUMNS if name not in headings]
        if not missing_here:
            return line_number, delimiter, headings
        missing_names = min(missing_names, missing_here, key=len)
    raise ValueError(f"not a detections table: it has no column named {', '.join(missing_names)}")


def _parse_metadata(cells: dict[str, int]) -> Metadata | None:
    if len(cells) > 1:
        first, second, *_ = cells.values()
        raise ValueError(
            f"lines {first} and {second} have the metadata of different runs; "
            "keep one file per recording"
        )
    for cell, line_number in cells.items():
        try:
            return Metadata.decode(urlsafe_b64decode(cell))
        except (ValueError, KeyError) as error:
            raise ValueError(
                f"line {line_number}: the metadata cell is damaged ({error}); clear it"
            ) from error
    return None


def _parse_track(cell: str) -> float:
    return float(cell) if cell.strip() else NO_TRACK


@lru_cache(maxsize=64)
def _parse_boolean(cell: str) -> int:
    if (value := _BOOLEANS.get(cell.strip().lower())) is None:
        raise ValueError(f"{cell!r} is neither true nor false")
    return value


def _convert_block(block: Array) -> tuple[Array, Detections]:
    """The columns of `block` are REQUIRED_COLUMNS, then optionally the packed colors."""
    return block[:, 1], Detections.create(
        boxes=check_range(block[:, 2:6]),
        scores=check_range(block[:, 7], "score"),
        labels=block[:, 6],
        tracks=rows.convert_track_ids(block[:, 8]),
        interpolated=block[:, 9],
        colors=unpack_colors(block[:, 10] if block.shape[1] > 10 else np.zeros(len(block))),
    )
