"""The manifest of a results directory: one line of JSON for each file, processed or not."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TextIO

from fgbr_cli.settings.batch import DETECTIONS_SUFFIX
from fgbr_cli.storage.result_store import RecordingResult

STATUSES = ("done", "partial", "failed", "skipped", "pending")


@dataclass(frozen=True)
class ManifestEntry:
    path: str  # relative to the input directory
    status: str  # one of STATUSES
    reason: str | None = None
    result: RecordingResult | None = None
    suffixes: Sequence[str] = (DETECTIONS_SUFFIX,)  # of the result's outputs
    is_source_missing: bool = False  # the recording has been deleted or overwritten
    duplicate_of: str | None = None  # the path of an entry with the same content

    @classmethod
    def from_result(cls, result: RecordingResult) -> Self:
        status = "partial" if result.gaps else "done"
        return cls(result.source_path or result.name, status, result=result)


def write_manifest(stream: TextIO, entries: Iterable[ManifestEntry]) -> None:
    for entry in entries:
        line: dict[str, object] = {"path": entry.path, "status": entry.status}
        if entry.reason:
            line["reason"] = entry.reason
        if result := entry.result:
            line |= {
                "outputs": [result.name + suffix for suffix in entry.suffixes],
                "frames": result.frame_count,
                "seconds": result.duration,
                "width": result.frame_size[0],
                "height": result.frame_size[1],
                "start_time": result.start_time and result.start_time.isoformat(),
                "time_source": result.time_source,
                "continues": result.continues,
                "gaps": [
                    {"start": gap.start, "end": gap.end, "reason": gap.reason}
                    for gap in result.gaps
                ],
                "warnings": result.warnings,
                "recording_id": result.identity and result.identity.recording_id,
                "source_missing": entry.is_source_missing,
                "duplicate_of": entry.duplicate_of,
            }
        stream.write(json.dumps(line) + "\n")


def list_unprocessed(manifest_path: Path) -> list[str]:
    """Return "PATH: REASON" for each recording that failed or is pending."""
    try:
        with manifest_path.open("rb") as lines:
            return [
                f"{entry['path']}: {entry.get('reason', 'the batch stopped before it was done')}"
                for entry in map(json.loads, lines)
                if entry["status"] in ("failed", "pending")
            ]
    except (ValueError, KeyError, TypeError):
        return [f"{manifest_path}: is damaged, so it does not say which recordings are missing"]
