"""fgbr's JSON and JSON Lines files. Both have one frame per line, so both are streamed."""

import json
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from fgbr_cli.formats import json_schema
from fgbr_cli.formats.detection_file import DetectionFile
from fgbr_cli.formats.json_schema import FrameRecord, decode_frame_record, decode_frames
from fgbr_cli.formats.text import iter_lines, read_head, read_tail, read_text
from fgbr_cli.structures import FrameResult, Source, Summary

_FRAMES_START = re.compile(r'"frames": *\[ *\n')


class JsonWriter:
    """Writes one JSON document.

    With `resume`, `stream` already contains the start of the document and ends after a frame.
    """

    def __init__(self, stream: BinaryIO, source: Source, resume: bool = False) -> None:
        self._stream = stream
        self._separator = b",\n" if resume else b"\n"
        if not resume:
            stream.write(b'{%b,\n"frames": [' % json_schema.encode_header(source))

    def write(self, result: FrameResult) -> None:
        self._stream.write(self._separator + json_schema.encode_frame(result))
        self._separator = b",\n"

    def close(self, summary: Summary) -> None:
        self._stream.write(b"\n],\n%b}\n" % json_schema.encode_footer(summary))


class JsonLinesWriter:
    """Writes one frame per line; the first line also has the source, and the last the summary.

    A line is written when the next frame arrives, because any frame may be the last.
    """

    def __init__(self, stream: BinaryIO, source: Source) -> None:
        self._stream = stream
        self._members = [json_schema.encode_header(source)]
        self._has_frame = False

    def write(self, result: FrameResult) -> None:
        frame_members = json_schema.encode_frame(result)[1:-1]
        if self._has_frame:
            self._write_line()
        self._members.append(frame_members)
        self._has_frame = True

    def close(self, summary: Summary) -> None:
        self._members.append(json_schema.encode_footer(summary))
        self._write_line()

    def _write_line(self) -> None:
        members, self._members = self._members, []
        self._stream.write(b"{%b}\n" % b",".join(members))
        self._stream.flush()  # a consumer may be waiting on a pipe


def is_json_lines(head: str) -> bool:
    """Recognize JSON Lines by content, as after `fgbr detect -o - > name.json`."""
    return "frame" in _parse_object(head.partition("\n")[0])


def read_json(path: Path) -> DetectionFile:
    members, iter_records = _parse_head_and_tail(path), partial(_stream_records, path)
    if "source" not in members:
        members, raw_frames = _parse_document(path)
        iter_records = partial(_decode_raw_frames, raw_frames)
    json_schema.check_version(members)
    summary = json_schema.decode_summary(members["summary"])
    source = json_schema.decode_source(members["source"], summary)
    return DetectionFile(path, "json", source, summary, lambda: decode_frames(iter_records()))


def read_json_lines(path: Path) -> DetectionFile:
    line_number, line = next(iter_lines(path), (0, ""))
    if not line:
        raise ValueError("the file is empty")
    if not (first_members := _parse_object(line)):
        raise ValueError(f"line {line_number} is not a JSON object with a frame")
    if "format" in first_members:
        json_schema.check_version(first_members)
    last_members = _parse_object(read_tail(path).rpartition("\n")[2])
    if "summary" in last_members:
        summary = json_schema.decode_summary(last_members["summary"])
    else:
        summary = Summary(sum(1 for _ in iter_lines(path)), complete=False)
    # A filter such as jq may have dropped the first line, and the source with it.
    source = Source(str(path), 0, 0, frames=summary.frames)
    if "source" in first_members:
        source = json_schema.decode_source(first_members["source"], summary)
    return DetectionFile(
        path, "jsonl", source, summary, lambda: decode_frames(_stream_line_records(path))
    )


def _parse_object(text: str) -> dict[str, Any]:
    """Return the members of a JSON object, or {} for any other text."""
    try:
        members = json.loads(text)
    except ValueError:
        return {}
    return members if isinstance(members, dict) else {}


def _parse_head_and_tail(path: Path) -> dict[str, Any]:
    """Parse all members but the frames. Return {} unless the layout is that of `JsonWriter`."""
    head, tail = read_head(path), read_tail(path)
    frames_start, summary_index = _FRAMES_START.search(head), tail.rfind('"summary"')
    if not frames_start or summary_index < 0:
        return {}
    return _parse_object(f"{head[: frames_start.end()]}], {tail[summary_index:]}")


def _stream_records(path: Path) -> Iterator[FrameRecord]:
    lines = iter_lines(path)
    next((line for _, line in lines if _FRAMES_START.search(line + "\n")), None)
    record_count = 0
    try:
        for _, line in lines:
            if line[0] == "]":
                return
            yield decode_frame_record(line.removesuffix(","))
            record_count += 1
    except msgspec.DecodeError:
        pass
    # The file does not have one frame per line. The document parser reads any layout.
    yield from islice(_decode_raw_frames(_parse_document(path)[1]), record_count, None)


def _parse_document(path: Path) -> tuple[dict[str, Any], list[msgspec.Raw]]:
    """Load a whole file. The frames stay undecoded."""
    try:
        raw_members = msgspec.json.decode(read_text(path), type=dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        raise ValueError(f"not a complete JSON object: {error}") from error
    keys = raw_members.keys() & {"format", "version", "source", "summary"}
    members = {key: json.loads(bytes(raw_members[key])) for key in keys}
    json_schema.check_version(members)
    raw_frames = msgspec.json.decode(raw_members["frames"], type=list[msgspec.Raw])
    return {"summary": {"frames": len(raw_frames)}} | members, raw_frames


def _decode_raw_frames(raw_frames: list[msgspec.Raw]) -> Iterator[FrameRecord]:
    for position, raw_frame in enumerate(raw_frames, 1):
        try:
            yield decode_frame_record(raw_frame)
        except msgspec.DecodeError as error:
            raise ValueError(f'entry {position} of "frames": {error}') from error


def _stream_line_records(path: Path) -> Iterator[FrameRecord]:
    for line_number, line in iter_lines(path):
        try:
            yield decode_frame_record(line)
        except msgspec.DecodeError as error:
            # The first line may have a file name that is not valid Unicode, which msgspec
            # rejects, and it has no frame if the run read none.
            members = _parse_object(line)
            if "source" not in members:
                raise ValueError(f"line {line_number}: {error}") from error
            if "frame" in members:
                yield msgspec.convert(members, FrameRecord, strict=False)
