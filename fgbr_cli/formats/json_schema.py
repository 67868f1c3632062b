"""The JSON objects in detection files. Field names here are file keys: never rename them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import chain
from typing import Annotated, Any

import msgspec
import numpy as np

from fgbr_cli.formats.detection_file import (
    check_range,
    format_colors,
    parse_colors,
    parse_label,
    round_boxes,
    round_scores,
    unpack_colors,
)
from fgbr_cli.settings.formats import LIMITS
from fgbr_cli.structures import (
    NO_TRACK,
    Detections,
    FrameResult,
    Gap,
    Provenance,
    Source,
    Summary,
)

DETECTIONS_FORMAT = "fgbr-detections"
VERSION = 1

Count = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
FrameNumber = Annotated[int, msgspec.Meta(ge=1, le=2**53)]
Seconds = Annotated[float, msgspec.Meta(ge=-1e10, le=1e10)]

# Frames are converted to arrays in blocks of about this many frames plus boxes, which spreads
# NumPy's cost per call over many frames.
_BLOCK_SIZE = 1024


class DetectionRecord(msgspec.Struct, omit_defaults=True, gc=False):
    box: tuple[float, float, float, float]
    label: str
    score: float
    track: Count | msgspec.UnsetType | None = msgspec.UNSET  # UNSET, so that null is written
    interpolated: bool = False
    colors: str | None = None


class FrameRecord(msgspec.Struct, omit_defaults=True, gc=False):
    frame: FrameNumber
    time: Seconds
    detections: list[DetectionRecord]
    camera_moving: bool = False


class _SourceRecord(msgspec.Struct):
    path: str
    width: Count
    height: Count
    start_time: str | None = None
    fps: float | None = None
    fps_assumed: bool = False
    recording_id: str | None = None
    provenance: dict[str, Any] | None = None


class _GapRecord(msgspec.Struct):
    start: float
    end: float
    reason: str


class _SummaryRecord(msgspec.Struct):
    frames: Count
    gaps: list[_GapRecord] = []
    complete: bool = True


# Not strict, because tools such as pandas write integers back as 1.0.
decode_frame_record = msgspec.json.Decoder(FrameRecord, strict=False).decode


@dataclass
class Metadata:
    """What a format that lists only boxes (CSV, COCO) must add to describe the whole run."""

    source: Source
    summary: Summary = Summary(0)
    first_frame: tuple[int, float] | None = None  # number, and time in seconds
    last_frame: tuple[int, float] | None = None

    def add_frame(self, result: FrameResult) -> None:
        self.last_frame = int(result.number), round(float(result.time), 6)
        self.first_frame = self.first_frame or self.last_frame

    def encode(self, summary: Summary) -> str:
        """Return ASCII JSON."""
        members = {"source": _encode_source(self.source), "summary": _encode_summary(summary)}
        limits = {"first_frame": self.first_frame, "last_frame": self.last_frame}
        return json.dumps(members | limits, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str | bytes) -> "Metadata":
        members = msgspec.convert(json.loads(text), dict[str, Any])
        summary = decode_summary(members["summary"])
        first_frame, last_frame = (
            msgspec.convert(members[key], tuple[FrameNumber, Seconds] | None, strict=False)
            for key in ("first_frame", "last_frame")
        )
        if first_frame and last_frame and last_frame[0] - first_frame[0] > LIMITS.max_frame_number:
            raise ValueError(f"more frames than the limit of {LIMITS.max_frame_number:,}")
        return cls(decode_source(members["source"], summary), summary, first_frame, last_frame)

    def add_boundary_frames(self, results: Iterable[FrameResult]) -> Iterator[FrameResult]:
        """Yield `results`, and the run's first and last frames if those have no boxes."""
        number = 0
        for result in results:
            if not number and self.first_frame and self.first_frame[0] < result.number:
                yield FrameResult(*self.first_frame, Detections.create())
            number = result.number
            yield result
        for boundary in (self.first_frame, self.last_frame):
            if boundary and boundary[0] > number:
                number = boundary[0]
                yield FrameResult(*boundary, Detections.create())


def encode_header(source: Source) -> bytes:
    """Encode the members that open a file, without the enclosing braces."""
    members = {"format": DETECTIONS_FORMAT, "version": VERSION, "source": _encode_source(source)}
    # The standard library escapes file names that are not valid Unicode; msgspec rejects them.
    return json.dumps(members)[1:-1].encode()


def encode_footer(summary: Summary) -> bytes:
    """Encode the member that closes a file, without the enclosing braces."""
    return json.dumps({"summary": _encode_summary(summary)})[1:-1].encode()


def encode_frame(result: FrameResult) -> bytes:
    detections = result.detections
    records = map(
        DetectionRecord,
        round_boxes(detections.boxes).tolist(),
        detections.names,
        round_scores(detections),
        [track or None for track in detections.tracks.tolist()],
        detections.interpolated.tolist(),
        [text or None for text in format_colors(detections)],
    )
    time = round(float(result.time), 6)
    record = FrameRecord(int(result.number), time, list(records), bool(result.camera_moving))
    return msgspec.json.encode(record)


def check_version(members: dict[str, Any]) -> None:
    if members.get("format") != DETECTIONS_FORMAT:
        raise ValueError(f'not a detections file: it lacks "format": "{DETECTIONS_FORMAT}"')
    if (version := msgspec.convert(members["version"], int, strict=False)) > VERSION:
        raise ValueError(
            f"format version {version} is newer than this fgbr reads ({VERSION}); upgrade fgbr"
        )


def decode_source(value: Any, summary: Summary) -> Source:
    record = msgspec.convert(value, _SourceRecord, strict=False)
    provenance = msgspec.convert(record.provenance, Provenance | None, strict=False)
    if provenance:
        provenance = replace(provenance, classes=tuple(map(str.lower, provenance.classes)))
    return Source(
        path=record.path,
        width=record.width,
        height=record.height,
        start_time=datetime.fromisoformat(record.start_time) if record.start_time else None,
        fps=record.fps,
        frames=summary.frames,
        fps_assumed=record.fps_assumed,
        recording_id=record.recording_id,
        provenance=provenance,
    )


def decode_summary(value: Any) -> Summary:
    record = msgspec.convert(value, _SummaryRecord, strict=False)
    gaps = tuple(Gap(gap.start, gap.end, gap.reason) for gap in record.gaps)
    return Summary(record.frames, gaps, record.complete)


def decode_frames(records: Iterable[FrameRecord]) -> Iterator[FrameResult]:
    """Convert records to results in constant memory. Frame numbers must increase."""
    block: list[FrameRecord] = []
    previous_number = block_size = 0
    for record in records:
        if record.frame <= previous_number:
            raise ValueError(f"frame {record.frame} comes after frame {previous_number}")
        previous_number = record.frame
        block.append(record)
        block_size += 1 + len(record.detections)
        if block_size >= _BLOCK_SIZE:
            yield from _decode_block(block)
            block, block_size = [], 0
    yield from _decode_block(block)


def _decode_block(block: list[FrameRecord]) -> Iterator[FrameResult]:
    rows = [row for record in block for row in record.detections]
    coordinates = np.fromiter(chain.from_iterable([row.box for row in rows]), float, 4 * len(rows))
    boxes = check_range(coordinates).astype(np.float32).reshape(-1, 4)
    scores = check_range(np.array([row.score for row in rows]), "score").astype(np.float32)
    labels = np.array([parse_label(row.label) for row in rows], np.int64)
    tracks = np.array([row.track or NO_TRACK for row in rows], np.int64)
    interpolated = np.array([row.interpolated for row in rows], bool)
    colors = unpack_colors([parse_colors(row.colors) if row.colors else 0 for row in rows])
    empty, end = Detections.create(), 0
    for record in block:
        detections = empty
        if record.detections:
            part = slice(end, end := end + len(record.detections))
            detections = Detections(
                boxes[part],
                scores[part],
                labels[part],
                tracks[part],
                interpolated[part],
                colors[part],
            )
        yield FrameResult(record.frame, record.time, detections, None, record.camera_moving)


def _encode_source(source: Source) -> dict[str, Any]:
    record = _SourceRecord(
        path=source.path,
        width=source.width,
        height=source.height,
        start_time=source.start_time.isoformat() if source.start_time else None,
        fps=source.fps,
        fps_assumed=source.fps_assumed,
        recording_id=source.recording_id,
        provenance=msgspec.to_builtins(source.provenance),
    )
    return msgspec.structs.asdict(record)


def _encode_summary(summary: Summary) -> dict[str, Any]:
    gaps = [_GapRecord(float(gap.start), float(gap.end), gap.reason) for gap in summary.gaps]
    return msgspec.to_builtins(_SummaryRecord(summary.frames, gaps, summary.complete))
