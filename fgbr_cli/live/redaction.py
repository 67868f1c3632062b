"""Redacted clips of live events.

Redaction reads a clip twice and is slower than real time, so clips wait in a queue: a private
directory in the user's cache. Nothing unredacted is written among the results.
"""

import logging
import math
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
from filelock import FileLock

from fgbr_cli.analysis.redaction import Redactor
from fgbr_cli.live.clips import ClipRecorder, OpenClip
from fgbr_cli.live.jobs import PeriodicJob
from fgbr_cli.reporting.clips import ClipRequest, VideoSpan, write_clips
from fgbr_cli.settings.analysis import ClipSettings
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.live import WatchSettings
from fgbr_cli.storage.atomic import PARTIAL_PREFIX, replace_file
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory
from fgbr_cli.video.packets import MICROSECONDS
from fgbr_cli.video.reader import VideoReader

_log = logging.getLogger(__name__)

# Beside each queued clip is its thumbnail's view, whose suffix says whether the clip is complete.
_OPEN_SUFFIX, _READY_SUFFIX = ".open", ".ready"


class _ThumbnailView(msgspec.Struct):
    offset: float  # seconds from the clip's first frame
    box: list[float]


class RedactionQueue:
    """Redacts clips into `clips_directory`, beginning with those that an earlier run left.

    `open_clip` is thread-safe. `detection` supplies the weights and the device.
    """

    def __init__(
        self, clips_directory: Path, settings: WatchSettings, detection: DetectionSettings
    ) -> None:
        self._max_clip_count = settings.max_queued_clips
        key = compute_cache_key(str(clips_directory.resolve()))
        self._directory = get_cache_directory("unredacted") / key
        self._directory.mkdir(0o700, exist_ok=True)
        for path in self._directory.glob(f"*{_OPEN_SUFFIX}"):
            _mark_ready(path)
        for path in self._directory.glob("*.mp4"):
            if not path.with_suffix(_READY_SUFFIX).exists():
                path.unlink(missing_ok=True)
        function = partial(_redact_queue, self._directory, clips_directory, settings, detection)
        self._job = PeriodicJob(function, settings.redaction_interval_seconds)

    def open_clip(
        self,
        recorder: ClipRecorder,
        stem: str,
        event_range: tuple[float, float],
        view_time: float,
        view_box: Sequence[float],
    ) -> OpenClip | None:
        """Record a clip that will become `stem`.mp4 and `stem`.jpg, or return None.

        The thumbnail shows `view_box` at `view_time`. Times are seconds since 1970.
        """
        if len(list(self._directory.glob("*.mp4"))) >= self._max_clip_count:
            _log.warning("%s: has no clip, as %d wait for redaction", stem, self._max_clip_count)
            return None
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        view_path = self._directory / f"{stem}{_OPEN_SUFFIX}"
        clip = recorder.open_clip(view_path.with_suffix(".mp4"), *event_range)
        if clip:
            offset = view_time - clip.muxer.start / MICROSECONDS
            view = _ThumbnailView(max(offset, 0.0), list(map(float, view_box)))
            view_path.write_bytes(msgspec.json.encode(view))
            recorder.call_when_closed(clip, partial(_mark_ready, view_path))
        return clip

    def update(self) -> None:
        if self._job.is_scheduled() and any(self._directory.glob(f"*{_READY_SUFFIX}")):
            self._job.start()

    def finish(self) -> None:
        """Redact the remaining clips. After an interrupt, the next run does."""
        self._job.finish()


def _mark_ready(view_path: Path) -> None:
    with suppress(FileNotFoundError):  # the user has cleared the cache
        view_path.replace(view_path.with_suffix(_READY_SUFFIX))


def _redact_queue(
    directory: Path, clips_directory: Path, settings: WatchSettings, detection: DetectionSettings
) -> None:
    assert settings.redaction is not None
    redactor = Redactor(settings.redaction, detection)
    with FileLock(directory / "lock"):  # the process of a killed run may still be working
        while view_path := min(directory.glob(f"*{_READY_SUFFIX}"), default=None):
            clip_path = view_path.with_suffix(".mp4")
            for failure in _redact_clip(clip_path, clips_directory, settings.clip, redactor):
                _log.warning("%s", failure)
            clip_path.unlink(missing_ok=True)
            view_path.unlink()


def _redact_clip(
    path: Path, clips_directory: Path, settings: ClipSettings, redactor: Redactor
) -> list[str]:
    """Return the failures, such as that of a clip that a crash left without a frame."""
    try:
        view = msgspec.json.decode(
            path.with_suffix(_READY_SUFFIX).read_bytes(), type=_ThumbnailView
        )
    except msgspec.MsgspecError:
        return [f"{path.name}: was lost in a crash"]
    # An event with a long minimum duration is announced after its clip has reached `max_length`.
    offset = min(view.offset, max(settings.max_length - 1, 0))
    span = VideoSpan(path, lambda start: VideoReader(path, start=start), 0.0, 0.0, math.inf, ())
    settings, failures = replace(settings, pad=0, max_length=math.inf), list[str]()
    clips_directory.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=clips_directory) as name:
        request = ClipRequest(Path(name, path.stem), 0.0, math.inf, offset, view.box)
        write_clips(
            [request], lambda start, end: [span], settings, failures, lambda: None, redactor
        )
        for output_path in Path(name).iterdir():
            replace_file(output_path, clips_directory / output_path.name)
    return failures
