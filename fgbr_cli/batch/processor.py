"""One job, from the recording to its outputs. This runs inside a worker."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from fgbr_cli.batch.checkpoints import (
    PipelineState,
    ResumableDetection,
    SegmentedReader,
    load_state,
    save_state,
)
from fgbr_cli.batch.jobs import Failure, Job, Outcome, add_ignore_option, compute_key
from fgbr_cli.batch.results import copy_detections, identify_input, retire_result
from fgbr_cli.errors import FgbrError, format_error
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.settings.batch import (
    BATCH_LIMITS,
    DETECTIONS_SUFFIX,
    EXPORT_SUFFIXES,
    OVERLAY_SUFFIX,
    STORE_DIRECTORY_NAME,
)
from fgbr_cli.storage.atomic import attribute_errors
from fgbr_cli.storage.fingerprint import hash_block_before
from fgbr_cli.storage.result_store import RecordingResult
from fgbr_cli.structures import Source
from fgbr_cli.timestamps.clock import Clock, SegmentInfo, parse_tag_time
from fgbr_cli.video.reader import VideoReader

_EXPORT_FORMATS = {suffix: format_name for format_name, suffix in EXPORT_SUFFIXES.items()}


class JobProcessor(logging.Handler):
    """Runs jobs, and keeps its networks loaded from one to the next."""

    def __init__(self) -> None:
        super().__init__()
        self._pipeline: Pipeline | None = None
        self._pipeline_key: object = None
        self._video: VideoReader | None = None
        self._detection: ResumableDetection | None = None
        self._export_path: Path | None = None
        self._step_count = 0
        self._warm_up_deadline = 0.0

    def emit(self, record: logging.LogRecord) -> None:
        """Warnings that are logged during detection belong to the recording's manifest entry."""
        if self._detection and self._video:
            warnings = self._detection.checkpoint.warnings
            if (text := record.getMessage().removeprefix(f"{self._video.path}: ")) not in warnings:
                warnings.append(text)

    def get_progress(self) -> tuple[int, float]:
        """Return a number that changes while work goes on, and the job's completed fraction."""
        video, detection, export_path = self._video, self._detection, self._export_path
        self._step_count += time.monotonic() < self._warm_up_deadline
        step_count = self._step_count + (video.read_count if video else 0)
        with suppress(OSError):
            step_count += export_path.stat().st_size if export_path else 0
        if not video or not detection:
            return step_count, 0.0
        duration, checkpoint = video.start + (video.duration or float("inf")), detection.checkpoint
        return step_count + checkpoint.frame_count, min(checkpoint.last_frame_time / duration, 1.0)

    def run_job(self, job: Job) -> Outcome:
        """Raises what would stop every other job too, such as a full disk or invalid weights."""
        logging.getLogger("fgbr_cli").addHandler(self)
        output_path = job.plan.output_directory / (job.input.name + DETECTIONS_SUFFIX)
        try:
            with (
                self._lock_work_directory(job) as work_directory,
                attribute_errors(work_directory, output_path),
            ):
                result = job.read_finished_result() or self._detect(job, work_directory)
                self._derive_outputs(job, result, work_directory / "derived")
            shutil.rmtree(work_directory, ignore_errors=True)
            return result
        except FgbrError as error:
            if error.path is not None and Path(error.path).is_relative_to(job.path):
                return Failure(error.message)
            raise
        except OSError as error:
            if error.filename and Path(str(error.filename)).is_relative_to(job.path):
                return Failure(error.strerror or format_error(error))
            is_output = error.filename and STORE_DIRECTORY_NAME not in str(error.filename)
            path = error.filename if is_output else output_path
            raise FgbrError(f"cannot be written: {error.strerror}", path=path) from error
        except ImportError:
            raise
        except Exception as error:
            self._pipeline = None
            return Failure(f"unexpected {type(error).__name__}: {error}")
        finally:
            logging.getLogger("fgbr_cli").removeHandler(self)
            self._video = self._detection = self._export_path = None
            self._warm_up_deadline = 0.0

    @contextmanager
    def _lock_work_directory(self, job: Job) -> Iterator[Path]:
        """A cluster may still be running the same job, for a batch that was killed."""
        store = job.plan.store
        if not store.directory.is_dir():
            message = "a worker cannot see this directory; is it shared?"
            raise FgbrError(message, path=store.output_directory)
        work_directory = store.get_work_directory(job.input.name)
        while True:
            try:
                lock = FileLock(work_directory / "lock").acquire(BATCH_LIMITS.heartbeat_seconds)
                break
            except Timeout:
                self._step_count += 1
        with lock:
            yield work_directory

    def _detect(self, job: Job, work_directory: Path) -> RecordingResult:
        plan, store, name = job.plan, job.plan.store, job.input.name
        store.check_replaceable(name + DETECTIONS_SUFFIX)
        with ExitStack() as stack:
            self._video = video = stack.enter_context(SegmentedReader(job.path, plan.settings))
            identity = identify_input(job.path, job.input)
            start = Clock(plan.clock).find_start_time(job.path, video.tags)
            pipeline = self._get_pipeline(job)
            source = replace(pipeline.describe(video), start_time=start.time if start else None)
            layout = plan.resolve_scene(job.input.relative_path, source.size, source.start_time)
            options = add_ignore_option(job.options, layout)
            previous, state = _find_continued_result(job, source)
            key = compute_key(
                options,
                source.path,
                source.recording_id,
                source.start_time,
                plan.settings.checkpoint_interval,
                previous and previous.key,
            )
            self._detection = detection = ResumableDetection(work_directory, key)
            checkpoint = detection.checkpoint
            if detection.state is not None:
                resumed_video = SegmentedReader(job.path, plan.settings, checkpoint.next_frame_time)
                self._video, state = stack.enter_context(resumed_video), detection.state
                video = resumed_video
            detection.detect_to_end(pipeline, video, source, layout.ignored, state)
        if plan.settings.carry_over:
            save_state(store.get_state_path(name), pipeline.state(), {"key": key})
        path = detection.path
        if checkpoint.version == 1:  # its header has no identity, and perhaps an outdated path
            self._export_path = path = work_directory / "migrated"
            copy_detections(detection.path, path, "json", replace(source, provenance=None))
        _retire_outputs(job, source)
        frame_interval = checkpoint.last_frame_interval or 1 / (source.fps or 1)
        result = RecordingResult(
            key=key,
            name=name,
            frame_size=source.size,
            start_time=source.start_time,
            time_source=start.source if start else None,
            continues=previous.name if previous else None,
            frame_count=checkpoint.frame_count,
            duration=round(checkpoint.last_frame_time + frame_interval, 3),
            gaps=tuple(checkpoint.gaps),
            warnings=checkpoint.warnings,
            activity=checkpoint.activity,
            source_path=job.input.relative_path,
            identity=identity,
            tag_time=parse_tag_time(video.tags),
            options=options if checkpoint.version > 1 else None,
        )
        store.publish(path, result.output_name, key, result)
        return result

    def _derive_outputs(self, job: Job, result: RecordingResult, temporary_path: Path) -> None:
        plan = job.plan
        detections_path = plan.output_directory / result.output_name
        self._export_path = temporary_path
        for suffix, key in plan.get_missing_outputs(result).items():
            with attribute_errors(temporary_path, plan.output_directory / (result.name + suffix)):
                if suffix == OVERLAY_SUFFIX:
                    self._render_overlay(job, detections_path, temporary_path)
                else:
                    copy_detections(detections_path, temporary_path, _EXPORT_FORMATS[suffix])
            plan.store.publish(temporary_path, result.name + suffix, key)

    def _render_overlay(self, job: Job, detections_path: Path, overlay_path: Path) -> None:
        from fgbr_cli.analysis.overlays import save_overlay
        from fgbr_cli.analysis.redaction import Redactor
        from fgbr_cli.rendering.renderer import attach_detections

        plan = job.plan
        with VideoReader(job.path, fps=plan.settings.fps, rotate=plan.settings.rotate) as video:
            self._video = video
            saved = read_detections(detections_path)
            layout = plan.resolve_scene(
                job.input.relative_path, video.source.size, saved.source.start_time
            )
            results = attach_detections(video, saved)
            redactor = None
            if plan.redaction:
                redactor = Redactor(plan.redaction, plan.detection, self._count_steps)
            save_overlay(
                video, results, overlay_path, layout, plan.overlay, redactor=redactor, threads=1
            )

    @contextmanager
    def _count_steps(self, unit: str, total: int | None) -> Iterator[Callable[[], None]]:
        """A `ProgressFactory` that shows the parent process that work goes on."""

        def advance() -> None:
            self._step_count += 1

        self._warm_up_deadline = time.monotonic() + BATCH_LIMITS.warm_up_seconds
        yield advance

    def _get_pipeline(self, job: Job) -> Pipeline:
        settings = job.plan.detection
        if self._pipeline is None or self._pipeline_key != (settings, job.options):
            self._pipeline = Pipeline(**vars(settings))
            self._pipeline_key = settings, job.options
            self._warm_up_deadline = time.monotonic() + BATCH_LIMITS.warm_up_seconds
        return self._pipeline


def _find_continued_result(
    job: Job, source: Source
) -> tuple[RecordingResult, PipelineState] | tuple[None, None]:
    """Return the result that this recording continues and its final state, if that was kept."""
    if previous := job.previous:
        earlier = SegmentInfo("", previous.frame_size, previous.start_time)
        later = SegmentInfo("", source.size, source.start_time)
        if Clock(job.plan.clock).are_consecutive(earlier, previous.duration, later):
            saved = load_state(job.plan.store.get_state_path(previous.name))
            if saved and saved[1]["key"] == previous.key:
                return previous, saved[0]
    return None, None


def _retire_outputs(job: Job, source: Source) -> None:
    """Make way for new detections, keeping the earlier ones unless the new ones include them."""
    store, name = job.plan.store, job.input.name
    earlier = store.read_result(name)
    identity = earlier.identity if earlier else None
    is_included = identity is not None and (
        identity.recording_id == source.recording_id
        or (
            identity.last_block_hash is not None
            and identity.byte_count < job.input.byte_count
            and identity.last_block_hash == hash_block_before(job.path, identity.byte_count)
            and earlier is not None
            and earlier.start_time == source.start_time
        )
    )
    if not is_included:
        retire_result(job.plan, name, source.start_time)
    if store.owns(name + OVERLAY_SUFFIX) and not (is_included and job.plan.settings.render):
        store.supersede(name + OVERLAY_SUFFIX)
