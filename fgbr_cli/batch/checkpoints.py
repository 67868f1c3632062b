"""Detection in segments, after each of which the progress is safe on disk.

The segments are the same whether or not a run was interrupted, and so are the results.
"""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.json_file import JsonWriter
from fgbr_cli.settings.batch import BatchSettings
from fgbr_cli.storage.atomic import write_atomically
from fgbr_cli.storage.result_store import CHECKPOINT_NAME, Activity, add_activity
from fgbr_cli.structures import Array, Frame, Gap, Source, Summary
from fgbr_cli.video.gaps import merge_gaps
from fgbr_cli.video.reader import VideoReader

if TYPE_CHECKING:
    from fgbr_cli.pipeline.pipeline import Pipeline

PipelineState = dict[str, Array]

_METADATA_KEY = "fgbr-note"


class SegmentedReader(VideoReader):
    """Each iteration yields the frames up to the next checkpoint, from `start` seconds on."""

    def __init__(self, path: Path, settings: BatchSettings, start: float = 0.0) -> None:
        super().__init__(path, start=start, fps=settings.fps, rotate=settings.rotate)
        self.next_frame: Frame | None = None  # after an iteration; None at the end of the video
        self._segment_seconds = settings.checkpoint_interval
        self._frames: Iterator[Frame] | None = None

    def __iter__(self) -> Iterator[Frame]:
        self._frames = self._frames or super().__iter__()
        first_frame, self.next_frame = self.next_frame or next(self._frames), None
        yield first_frame
        for frame in self._frames:
            # How damage is concealed depends on earlier frames, which a rerun would not decode.
            if frame.time >= first_frame.time + self._segment_seconds and not frame.damaged:
                self.next_frame = frame
                return
            yield frame


class Checkpoint(msgspec.Struct):
    """The progress in one recording. Times are seconds. `name=` pins a field's file key."""

    key: str
    version: int = 1  # 0.5.0 wrote no version, and a key that cannot be recomputed
    next_frame_time: float = msgspec.field(name="resume_at", default=0.0)
    byte_count: int = msgspec.field(name="written", default=0)  # of the detection file
    frame_count: int = msgspec.field(name="frames", default=0)
    last_frame_time: float = msgspec.field(name="time", default=0.0)
    last_frame_interval: float = msgspec.field(name="step", default=0.0)
    gaps: list[Gap] = []
    warnings: list[str] = []
    activity: Activity = []


class ResumableDetection:
    """An unfinished detection file in `work_directory`, for the job that `key` stands for.

    Attributes:
        path: The detection file.
        checkpoint: The progress so far.
        state: The pipeline's state at the checkpoint, or None if there is nothing to resume.
    """

    def __init__(self, work_directory: Path, key: str) -> None:
        self.path = work_directory / "detections.json"
        self._checkpoint_path = work_directory / CHECKPOINT_NAME
        self.checkpoint, self.state = Checkpoint(key, version=2), None
        with suppress(msgspec.ValidationError):  # a damaged checkpoint restarts the recording
            if (saved := load_state(self._checkpoint_path)) and self.path.exists():
                checkpoint = msgspec.convert(saved[1], Checkpoint)
                is_same_job = checkpoint.key == key or checkpoint.version == 1
                if is_same_job and self.path.stat().st_size >= checkpoint.byte_count:
                    self.checkpoint, self.state = checkpoint, saved[0]
        if self.state is None:
            self._checkpoint_path.unlink(missing_ok=True)

    def detect_to_end(
        self,
        pipeline: "Pipeline",
        video: SegmentedReader,
        source: Source,
        ignored: Sequence[Array],
        state: PipelineState | None,
    ) -> None:
        """Complete the detection file, continuing from `state` if there is one."""
        checkpoint, earlier_gaps = self.checkpoint, self.checkpoint.gaps
        carry_on = state is not None
        if state is not None:
            try:
                pipeline.restore(state)
            except FgbrError as error:
                raise FgbrError(f"cannot be resumed: {error}", path=video.path) from error
        with self.path.open("ab") as stream:
            stream.truncate(checkpoint.byte_count)
            stream.seek(checkpoint.byte_count)
            writer = JsonWriter(stream, source, resume=checkpoint.byte_count > 0)
            while True:
                for result in pipeline.detect(video, ignored=ignored, carry_on=carry_on):
                    writer.write(result)
                    checkpoint.frame_count += 1
                    checkpoint.last_frame_interval = result.time - checkpoint.last_frame_time
                    checkpoint.last_frame_time = result.time
                    add_activity(checkpoint.activity, result)
                checkpoint.gaps = merge_gaps([*earlier_gaps, *video.gaps])
                if video.next_frame is None:
                    break
                stream.flush()
                os.fsync(stream.fileno())
                checkpoint.next_frame_time = video.next_frame.time
                checkpoint.byte_count, carry_on = stream.tell(), True
                save_state(self._checkpoint_path, pipeline.state(), msgspec.to_builtins(checkpoint))
            writer.close(Summary(checkpoint.frame_count, tuple(checkpoint.gaps)))


def save_state(path: Path, state: Mapping[str, Array], metadata: Mapping[str, Any]) -> None:
    """`metadata` is JSON, and has the `key` of the job that the state belongs to."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as stream:
        np.savez(stream, allow_pickle=False, **state, **{_METADATA_KEY: json.dumps(metadata)})


def load_state(path: Path) -> tuple[PipelineState, dict[str, Any]] | None:
    """Return what `save_state` wrote, or None if the file is missing or damaged."""
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as arrays:
            state = dict(arrays)
        return state, json.loads(state.pop(_METADATA_KEY).item())
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
