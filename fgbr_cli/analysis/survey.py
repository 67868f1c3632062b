"""Group any number of inputs by camera, and follow objects from one file into the next."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from itertools import count
from pathlib import Path

from fgbr_cli.analysis import survey_warnings
from fgbr_cli.analysis.cameras import (
    CameraTimeline,
    RecordingSpan,
    get_camera_key,
    group_by_camera,
    order_recordings,
    reconcile_recordings,
)
from fgbr_cli.analysis.coverage import Coverage, get_assumed_fps
from fgbr_cli.analysis.inputs import find_inputs
from fgbr_cli.analysis.recordings import DetectionPipeline, Recording, open_recording
from fgbr_cli.analysis.time_range import TimeRange
from fgbr_cli.analysis.tracked_object import Trajectory
from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.errors import FgbrError
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.scene.shapes import Scene
from fgbr_cli.settings.analysis import InputSettings, TrajectorySettings
from fgbr_cli.settings.classes import CLASSES, LABELS, OBJECT, STAGE_CLASSES
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.structures import FrameResult, Gap, Size
from fgbr_cli.timestamps.clock import TIME_TOLERANCE, Clock, SegmentInfo, format_offset

# Takes a unit and the expected total. The context's value is called once for each unit done.
ProgressFactory = Callable[[str, int | None], AbstractContextManager[Callable[[], None]]]


class Survey:
    """Iterating reads every input, and yields each object's camera and trajectory.

    An input that cannot be read is listed in `failures`, and the rest are processed. `FgbrError`
    is raised only if none can be read.

    Args:
        paths: Videos, image directories, detection files, or directories of any of them.
        scene: The lines, zones, ignored regions and calibration of each camera.
        pipeline: Detects in the inputs that are videos.
        clock_settings: How the recordings' start times are found.
        inputs: Which part of each input is read, and how.
        settings: The rules for crossings, visits and speeds.
        time_range: The clock times that counts and events are limited to.
        unread: Further failures, of recordings that never became an input.
        progress: Creates the progress displays.

    Attributes:
        cameras: After iterating, each camera with the video that was read.
        notes: Information about the results, which is no cause for a warning.
        stationary_count: The objects that `find_events` omitted because they never moved.
    """

    def __init__(
        self,
        paths: Sequence[Path | str],
        scene: Scene,
        *,
        pipeline: DetectionPipeline | None = None,
        clock_settings: ClockSettings | None = None,
        inputs: InputSettings | None = None,
        settings: TrajectorySettings | None = None,
        time_range: TimeRange | None = None,
        unread: Sequence[str] = (),
        progress: ProgressFactory = lambda unit, total: nullcontext(lambda: None),
    ) -> None:
        self.scene, self.progress = scene, progress
        self.time_range = time_range or TimeRange()
        self.cameras: list[CameraTimeline] = []
        self.failures: list[str] = []
        self.warnings: list[str] = []
        self.notes: list[str] = []
        self.stationary_count = 0
        self._pipeline, self._clock = pipeline, Clock(clock_settings)
        self._inputs = inputs or InputSettings()
        self._settings = settings or TrajectorySettings()
        self._layouts: dict[tuple[Size | None, str | None], SceneLayout] = {}
        self._errors: list[FgbrError] = []  # of the entries of `failures` that were exceptions

        input_files = find_inputs(paths)
        self.warnings += input_files.warnings
        self._check_settings(input_files.paths)
        if input_files.unprocessed and self._clock.settings.consecutive:
            raise FgbrError(input_files.unprocessed[0])
        recordings = []
        for path in input_files.paths:
            try:
                recordings.append(open_recording(path, self._clock, self._inputs))
            except FgbrError as error:
                self._add_failure(error)
        self._files = [path for r in recordings for path in (r.path, r.video_path) if path]
        recordings = reconcile_recordings(recordings, self._clock, self.notes)
        # A shape that does not fit should be reported now, not hours into the job.
        self.recordings = self._select_usable(recordings)
        if not self.recordings:
            raise self._errors[-1 if recordings else 0]
        self.failures += [*unread, *input_files.unprocessed]
        self.warnings += survey_warnings.describe_unused_cameras(scene, recordings)
        self.warnings += survey_warnings.describe_assumed_rates(self.recordings)
        self._initial_lengths = len(self.failures), len(self.warnings)

    def __iter__(self) -> Iterator[tuple[CameraTimeline, Trajectory]]:
        return self._iterate_trajectories(estimates_speed=True)

    def filter_classes(
        self,
        classes: Sequence[str],
        include: Callable[[Trajectory], bool] = lambda _: False,
        *,
        estimates_speed: bool = True,
    ) -> Iterator[tuple[CameraTimeline, Trajectory]]:
        """Yield the trajectories of `classes`, and any others for which `include` is true."""
        self.check_classes(classes)
        classless_count, moving_labels = 0, set()
        for camera, trajectory in self._iterate_trajectories(estimates_speed):
            if trajectory.has_moved:
                moving_labels.add(trajectory.label)
            if trajectory.label in classes or include(trajectory):
                yield camera, trajectory
            else:
                classless_count += trajectory.label == LABELS[OBJECT]
        has_cars = "car" in moving_labels and "car" in classes
        self._add_class_notes(classes, cars_may_be_vans=has_cars and "van" not in moving_labels)
        if classless_count:
            self.warnings.append(f"{classless_count} objects have no class, and are left out")

    def get_searched_classes(self, recording: Recording) -> tuple[str, ...]:
        """Return the classes whose absence from `recording` means that there were none."""
        if recording.is_classless:
            return (LABELS[OBJECT],)
        if recording.detection_file is None:
            return getattr(self._pipeline, "searched_classes", CLASSES)
        # Results that do not list their classes are of six-class weights, or of a COCO detector.
        provenance = recording.source.provenance
        return provenance.classes if provenance else STAGE_CLASSES

    def get_layout(self, recording: Recording) -> SceneLayout:
        camera_key = get_camera_key(recording)
        key = recording.size, self.scene.find_camera(camera_key)
        if key not in self._layouts:
            self._layouts[key] = self.scene.resolve(recording.size, camera_key)
        return self._layouts[key]

    def add_default_zone(self) -> None:
        """Give each camera that has no zone one that covers the whole frame."""
        self.scene, self._layouts = self.scene.with_default_zone(), {}

    def add_note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)

    def check_classes(self, classes: Sequence[str]) -> None:
        """Raise `FgbrError` if `classes` is a selection that an input was not searched for."""
        is_selection = not set(CLASSES) <= set(classes)
        for recording in self.recordings:
            searched = self.get_searched_classes(recording)
            missing = [name for name in classes if name in CLASSES and name not in searched]
            if recording.is_classless and LABELS[OBJECT] not in classes:
                raise FgbrError(
                    "this format has no classes to select", path=recording.path, parameter="classes"
                )
            if missing and is_selection:
                raise FgbrError(
                    f"was not searched for {', '.join(missing)}, but only for "
                    f"{', '.join(searched)}; detect again to find the others",
                    path=recording.path,
                    parameter="classes",
                )

    def check_time_base(self) -> None:
        """Raise `FgbrError` if a calibrated camera's speeds would rest on an assumed frame rate."""
        for recording in self.recordings:
            if get_assumed_fps(recording) and self.get_layout(recording).ground_plane:
                raise FgbrError(
                    "has no timestamps, so speeds need its true frame rate",
                    path=recording.path,
                    parameter="fps",
                )

    def create_empty_range_error(self) -> FgbrError:
        camera = self.cameras[0]
        return FgbrError(f"there is no video in the time range; {camera.name}: {camera.summary}")

    @property
    def gaps(self) -> list[tuple[Path, list[Gap]]]:
        return [(recording.path, recording.gaps) for recording in self.recordings if recording.gaps]

    @property
    def files(self) -> list[Path]:
        """Every input file, none of which may be overwritten."""
        return self._files

    def _iterate_trajectories(
        self, estimates_speed: bool
    ) -> Iterator[tuple[CameraTimeline, Trajectory]]:
        self.cameras, self._object_numbers, self._errors = [], count(1), []
        failure_count, warning_count = self._initial_lengths
        del self.failures[failure_count:], self.warnings[warning_count:]
        groups = deque(self._select_groups())
        frame_counts = [each.source.frames or 0 for _, group in groups for each in group]
        is_total_known = all(frame_counts) and not (self._inputs.start or self._inputs.end)
        with self.progress("frames", sum(frame_counts) if is_total_known else None) as advance:
            while groups:
                name, recordings = groups.popleft()
                start = recordings[0].start
                timezone = start.time.tzinfo if start else None
                camera = CameraTimeline(name, self.get_layout(recordings[0]), bool(start), timezone)
                self.time_range.contains(camera, 0.0)  # raises now if the range is unusable
                overlapping: list[Recording] = []
                for trajectory in self._process_camera(
                    camera, recordings, overlapping, advance, estimates_speed
                ):
                    yield camera, trajectory
                if camera.spans:
                    self.cameras.append(camera)
                if overlapping:
                    groups.appendleft((str(overlapping[0].path), overlapping))
        if not self.cameras:
            raise self._errors[0]
        has_objects = next(self._object_numbers) > 1
        self.warnings += survey_warnings.describe_missing_boxes(
            self.recordings, self._inputs.conf, has_objects
        )
        self.warnings += survey_warnings.describe_camera_motion(self.cameras)

    def _add_failure(self, error: FgbrError) -> None:
        if self._clock.settings.consecutive:  # the later files' times would be wrong
            raise error
        self._errors.append(error)
        self.failures.append(str(error))

    def _select_usable(self, recordings: list[Recording]) -> list[Recording]:
        """Drop, as failures, the recordings to which the scene or the time range cannot apply."""
        usable = []
        misfits: dict[tuple[str, str], list[Recording]] = defaultdict(list)  # by camera and error
        for recording in recordings:
            try:
                self.get_layout(recording)
            except FgbrError as error:
                misfits[get_camera_key(recording), str(error)].append(recording)
                continue
            if self.time_range.is_bounded and recording.start is None:
                message = "has no clock time, so a time range cannot apply to it"
                self._add_failure(FgbrError(message, path=recording.path, parameter="start_time"))
            else:
                usable.append(recording)
        for (_, message), (first, *others) in misfits.items():
            if usable:
                message += f", so {1 + len(others):,} of the files are skipped"
                message += "; give each camera its own [cameras.NAME] table"
            self._add_failure(FgbrError(message, path=first.path))
        return usable

    def _check_settings(self, paths: list[Path]) -> None:
        clock, inputs = self._clock.settings, self._inputs
        if not paths:
            raise FgbrError("there are no inputs")
        if inputs.end is not None and inputs.end <= (inputs.start or 0):
            raise FgbrError("the end must come after the start", parameter="end")
        if len(paths) == 1:
            return
        if inputs.video:
            raise FgbrError(
                f"one video cannot belong to {len(paths)} detection files", parameter="video"
            )
        if clock.start_time and not clock.consecutive:
            raise FgbrError(
                f"one start time cannot apply to {len(paths)} files, unless each starts where the "
                "one before it ends",
                parameter="consecutive",
            )
        if clock.consecutive and (inputs.start or inputs.end):
            raise FgbrError(
                "a start or end offset applies to each file, so the files cannot be one recording",
                parameter="consecutive",
            )

    def _add_class_notes(self, classes: Sequence[str], cars_may_be_vans: bool) -> None:
        first_recordings = {self.get_searched_classes(each): each for each in self.recordings[::-1]}
        for searched, recording in first_recordings.items():
            missing = {name for name in classes if name in CLASSES} - set(searched)
            if missing - {"van"} and not recording.is_classless:
                self.add_note(f"{recording.path}: was searched only for {', '.join(searched)}")
            elif cars_may_be_vans and set(searched) == set(STAGE_CLASSES):
                self.add_note(f"{recording.path}: has no van class, so its cars include vans")

    def _select_groups(self) -> list[tuple[str, list[Recording]]]:
        """Return each camera's name and recordings, without cameras that the scene omits."""
        groups = self._group_recordings()
        if not (self.scene.cameras and (self.scene.has_lines or self.scene.has_zones)):
            return groups
        layouts = {name: self.get_layout(recordings[0]) for name, recordings in groups}
        omitted = [name for name, layout in layouts.items() if not layout.lines + layout.zones]
        message = f"the scene has no line or zone for {', '.join(omitted[:10])}"
        if len(omitted) == len(groups):
            raise FgbrError(f"{message}; its cameras are {', '.join(self.scene.cameras)}")
        if omitted:
            self.warnings.append(f"{message}; {len(omitted)} of {len(groups)} cameras are skipped")
        return [group for group in groups if group[0] not in omitted]

    def _group_recordings(self) -> list[tuple[str, list[Recording]]]:
        if not self._clock.settings.consecutive:
            return group_by_camera(self.recordings)
        first = self.recordings[0]
        for recording in self.recordings:
            if recording.size != first.size:
                raise FgbrError(
                    f"cannot continue {first.path}, as its size differs", path=recording.path
                )
        for recording in self.recordings[:-1]:
            if recording.is_sparse and not recording.video_duration:
                self.warnings.append(
                    f"{recording.path}: does not state the duration of its video, so the next "
                    "file is taken to start after its last box"
                )
                break
        return [(Path(first.segment.camera).name, self.recordings)]

    def _process_camera(
        self,
        camera: CameraTimeline,
        recordings: list[Recording],
        overlapping: list[Recording],
        advance: Callable[[], None],
        estimates_speed: bool,
    ) -> Iterator[Trajectory]:
        builder = TrajectoryBuilder(camera.layout, self._settings, self._object_numbers)
        pipeline_recording = None  # the video whose state the pipeline still holds
        for recording, origin, time_source in order_recordings(
            camera, recordings, self._clock.settings, overlapping, self.warnings
        ):
            start, saved = self._inputs.start or 0.0, recording.detection_file
            previous = camera.spans[-1] if camera.spans else None
            carry_on = False
            if previous and self._is_continuation(camera, previous, origin + start):
                if origin + start < previous.end - TIME_TOLERANCE:  # skip what it repeats
                    start = previous.end - origin - TIME_TOLERANCE
                carry_on = previous.recording is pipeline_recording and not saved
                if not carry_on:
                    builder.reset_track_ids()
            else:
                yield from builder.finish()
            builder.start_recording(
                recording.source.recording_id or recording.naming_path.name,
                uses_final_label=not saved or recording.source.provenance is not None,
                estimates_speed=estimates_speed and not get_assumed_fps(recording),
            )
            coverage = Coverage(recording, self._settings.max_frame_interval, start)
            results = recording.iterate_results(
                self._pipeline, camera.layout.ignored, start, carry_on
            )
            failure_count = len(self.failures)
            for result in self._read_results(recording, results, coverage):
                advance()
                if ended := builder.update(result.detections, origin + result.time, result.number):
                    yield from ended
                if result.camera_moving:
                    builder.mark_camera_motion()
                    if recording.camera_motion_time is None:
                        recording.camera_motion_time = result.time
            is_pipeline_current = not saved and len(self.failures) == failure_count
            pipeline_recording = recording if is_pipeline_current else None
            if coverage.segments:
                first, last, end = (origin + time for time in coverage.bounds)
                camera.spans.append(RecordingSpan(recording, origin, first, last, end, time_source))
                camera.readable_intervals += [
                    (origin + a, origin + b) for a, b in coverage.iterate_readable_intervals()
                ]
        yield from builder.finish()

    def _read_results(
        self, recording: Recording, results: Iterator[FrameResult], coverage: Coverage
    ) -> Iterator[FrameResult]:
        """Yield `results` up to the first error, which is a failure if there are other inputs."""
        try:
            for result in results:
                coverage.add_frame(result.time)
                yield result
            if not coverage.segments:
                start = self._inputs.start
                raise FgbrError(
                    f"there are no frames {format_offset(start, 0)} or more into the file"
                    if start
                    else "there are no frames to read",
                    path=recording.path,
                    parameter="start" if start else None,
                )
        except FgbrError as error:
            if len(self.recordings) == 1:
                raise
            self._add_failure(error)
            return
        if recording.detection_file and not recording.detection_file.summary.complete:
            self.failures.append(f"{recording.path}: ends early; the run that saved it was stopped")

    def _is_continuation(
        self, camera: CameraTimeline, previous: RecordingSpan, start: float
    ) -> bool:
        earlier, later = (
            SegmentInfo(camera.name, camera.layout.size, camera.to_datetime(time))
            for time in (previous.start, max(start, previous.end))
        )
        return self._clock.settings.consecutive or self._clock.are_consecutive(
            earlier, previous.end - previous.start, later
        )
