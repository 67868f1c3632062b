"""Files with one box per row: block-wise parsing, and grouping of rows into frames."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from fgbr_cli.formats.text import check_size, iter_lines
from fgbr_cli.settings.formats import LIMITS
from fgbr_cli.structures import NO_TRACK, Array, Detections, FrameResult

NumberedLine = tuple[int, str]

_BLOCK_LINE_COUNT = 20_000


def encode_rows(*columns: Iterable[Any]) -> bytes:
    """Encode columns of numbers and plain words as comma-separated lines.

    A JSON encoder prints floats several times faster than Python's string formatting.
    """
    rows = list(zip(*columns, strict=False))
    if not rows:
        return b""
    text = msgspec.json.encode(rows)[2:-2].replace(b"],[", b"\n")
    return text.replace(b'"', b"") + b"\n"


def find_delimiter(line: str) -> str | None:
    """Return the cell delimiter of `line`, or None for whitespace."""
    return next((delimiter for delimiter in ";\t," if delimiter in line), None)


def iter_data_lines(path: Path) -> Iterator[NumberedLine]:
    """Skip comments, and the empty trailing rows and cells that spreadsheets add."""
    for line_number, line in iter_lines(path):
        if (line := line.rstrip(",;\t ")) and line[0] != "#":
            yield line_number, line


def parse_blocks(
    lines: Iterator[NumberedLine], delimiter: str | None, **loadtxt_options: Any
) -> Iterator[Array]:
    """Yield (rows, columns) float64 arrays of finite numbers. An error names its line."""

    def parse_lines(texts: list[str]) -> Array:
        if delimiter in (";", "\t"):  # as saved in locales with a decimal comma
            texts = [text.replace(",", ".") for text in texts]
        table = np.loadtxt(
            texts, delimiter=delimiter, quotechar='"', comments=None, ndmin=2, **loadtxt_options
        )
        if not np.isfinite(table).all():
            raise ValueError("a value is not a finite number")
        return table

    while block := list(islice(lines, _BLOCK_LINE_COUNT)):
        try:
            yield parse_lines([text for _, text in block])
        except ValueError:
            for line_number, text in block:
                try:
                    parse_lines([block[0][1], text])
                except ValueError as error:
                    cause = str(error.__cause__ or error).split(" at row")[0]
                    excerpt = text.rstrip(",;\t")[:80]
                    raise ValueError(f"line {line_number}: {cause}: {excerpt!r}") from error
            raise


def check_frame_numbers(numbers: Array) -> Array:
    """Return `numbers` as int64, or raise `ValueError`."""
    is_invalid = (numbers < 1) | (numbers > LIMITS.max_frame_number) | (numbers % 1 != 0)
    if is_invalid.any():
        raise ValueError(
            f"frame {numbers[is_invalid][0]:.10g} is not an integer "
            f"from 1 to the limit of {LIMITS.max_frame_number:,}"
        )
    return numbers.astype(np.int64)


def convert_track_ids(column: Array) -> Array:
    """Return int64 track ids. Negative ids, which mark untracked boxes, become NO_TRACK."""
    if column.max(initial=0) > 2**53:
        raise ValueError(f"the track id {column.max():g} is too large")
    return column.clip(NO_TRACK, None).astype(np.int64)


def iter_runs(numbers: Array) -> Iterator[tuple[int, slice]]:
    """Yield the value and the slice of each run of equal numbers."""
    starts = np.flatnonzero(np.diff(numbers, prepend=np.nan))
    slices = (slice(*bounds) for bounds in pairwise([*starts.tolist(), len(numbers)]))
    return zip(numbers[starts].astype(np.int64).tolist(), slices, strict=True)


def insert_empty_frames(results: Iterable[FrameResult]) -> Iterator[FrameResult]:
    """Insert the frames that are missing between `results`, with interpolated times."""
    empty, previous = Detections.create(), None
    for result in results:
        if previous is not None and (distance := result.number - previous.number) > 1:
            interval = (result.time - previous.time) / distance
            for step in range(1, distance):
                yield FrameResult(previous.number + step, previous.time + step * interval, empty)
        yield (previous := result)


class FrameTable:
    """The rows of a file, ordered by column 0, the frame number.

    A file that is already ordered is streamed. Any other is sorted in memory.
    """

    def __init__(self, path: Path, iter_blocks: Callable[[], Iterator[Array]]) -> None:
        self._iter_blocks = iter_blocks
        self._sorted_rows: Array | None = None
        self.column_min = self.column_max = np.zeros(0)  # empty for a file without rows
        is_ordered, previous_number, block_count = True, 0, 0
        for block_count, block in enumerate(iter_blocks(), 1):
            numbers = check_frame_numbers(block[:, 0])
            is_ordered &= bool((np.diff(numbers, prepend=previous_number) >= 0).all())
            previous_number = numbers[-1]
            if not is_ordered:
                check_size(path)
            values = (
                np.vstack([block, self.column_min, self.column_max]) if block_count > 1 else block
            )
            self.column_min, self.column_max = values.min(0), values.max(0)
        if block_count == 1 or not is_ordered:
            table = block if block_count == 1 else np.vstack(list(iter_blocks()))
            self._sorted_rows = table[np.argsort(table[:, 0], kind="stable")]

    @property
    def frame_count(self) -> int:
        """The number of frames from the first row's to the last row's."""
        return int(self.column_max[0] - self.column_min[0]) + 1 if self.column_max.size else 0

    def iter_results(
        self, convert_block: Callable[[Array], tuple[Array, Detections]]
    ) -> Iterator[FrameResult]:
        """Yield the frames that have rows. `convert_block` returns each row's time and box."""
        for block in self._iter_frame_aligned_blocks():
            times, detections = convert_block(block)
            for number, rows in iter_runs(block[:, 0]):
                yield FrameResult(number, times.item(rows.start), detections[rows])

    def _iter_frame_aligned_blocks(self) -> Iterator[Array]:
        remainder = np.zeros((0, self.column_min.size))
        for block in self._iter_blocks() if self._sorted_rows is None else [self._sorted_rows]:
            block = np.vstack([remainder, block])
            last_frame_start = np.searchsorted(block[:, 0], block[-1, 0])
            yield block[:last_frame_start]
            remainder = block[last_frame_start:]
        if remainder.size:
            yield remainder
