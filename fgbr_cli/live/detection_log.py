"""One live camera's detections, as a sequence of JSON files that are valid after every write."""

import hashlib
import io
import math
from dataclasses import dataclass, replace
from datetime import tzinfo
from pathlib import Path

from fgbr_cli.formats.json_file import JsonWriter
from fgbr_cli.settings.batch import DETECTIONS_SUFFIX
from fgbr_cli.storage.manifest import ManifestEntry, write_manifest
from fgbr_cli.storage.result_store import Activity, RecordingResult, add_activity
from fgbr_cli.structures import FrameResult, Gap, Source, Summary
from fgbr_cli.timestamps.clock import from_seconds

TIME_SOURCE = "saved"  # as other commands describe the start times of these files


@dataclass(frozen=True)
class DetectionChunk:
    """What has been added to a file since the last chunk."""

    relative_path: str  # in the output directory
    header: bytes  # the start of the file, up to the end of its first frame
    frames: bytes
    footer: bytes
    manifest_line: bytes
    result: RecordingResult  # of the whole file so far


class DetectionSegment:
    """The encoder of one file. Times are seconds since 1970.

    Args:
        name: The file's path in the output directory, without its suffix.
        source: The camera's frame size and rate, and the detection options.
        first_result: The first frame, whose time is the file's start.
        timezone: Of the saved start time.
        previous_name: The file that this one continues, with the same tracks.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        first_result: FrameResult,
        timezone: tzinfo,
        previous_name: str | None,
    ) -> None:
        self.name, self.start, self._previous_name = name, first_result.time, previous_name
        self.relative_path = name + DETECTIONS_SUFFIX
        self.source = replace(
            source,
            path=Path(name).name,
            start_time=from_seconds(self.start, timezone),
            # No video file exists, but a copy of these detections must still count once.
            recording_id=hashlib.sha256(f"{name} {self.start}".encode()).hexdigest()[:32],
        )
        self._frame_count, self._last_time = 0, 0.0
        self._activity: Activity = []
        self._buffer = io.BytesIO()
        self._writer = JsonWriter(self._buffer, self.source)
        self.add_result(first_result)
        self._header = self._take_bytes()

    def add_result(self, result: FrameResult) -> None:
        self._frame_count += 1
        self._last_time = result.time - self.start
        result = replace(result, number=self._frame_count, time=self._last_time, frame=None)
        self._writer.write(result)
        add_activity(self._activity, result)

    def take_chunk(self, camera_gaps: list[Gap], end: float = math.inf) -> DetectionChunk:
        """Return the new frames, with a footer that lists the `camera_gaps` up to `end`."""
        gaps = tuple(
            Gap(
                round(max(gap.start - self.start, 0.0), 3),
                round(min(gap.end, end) - self.start, 3),
                gap.reason,
            )
            for gap in camera_gaps
            if gap.start < end and gap.end - self.start > 0.001
        )
        frames = self._take_bytes()
        self._writer.close(Summary(self._frame_count, gaps))
        result = RecordingResult(
            key="",
            name=self.name,
            frame_size=self.source.size,
            start_time=self.source.start_time,
            time_source=TIME_SOURCE,
            continues=self._previous_name,
            frame_count=self._frame_count,
            duration=round(self._last_time + 1 / (self.source.fps or math.inf), 3),
            gaps=gaps,
            activity=self._activity.copy(),
        )
        write_manifest(manifest := io.StringIO(), [ManifestEntry.from_result(result)])
        manifest_line = manifest.getvalue().encode()
        return DetectionChunk(
            self.relative_path, self._header, frames, self._take_bytes(), manifest_line, result
        )

    def _take_bytes(self) -> bytes:
        data = self._buffer.getvalue()
        self._buffer.seek(0)
        self._buffer.truncate()
        return data
