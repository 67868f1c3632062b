"""`fgbr render`"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.analysis import InputSettings
from fgbr_cli.settings.classes import LABELS
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.rendering import OverlaySettings, RedactionSettings
from fgbr_cli.settings.video import IMAGE_OUTPUT_SUFFIXES, MP4_SUFFIXES
from fgbr_cli.storage.atomic import PartialOutputInterrupt, check_output, write_output

if TYPE_CHECKING:
    from fgbr_cli.analysis.recordings import Recording
    from fgbr_cli.analysis.redaction import Redactor
    from fgbr_cli.scene.layout import SceneLayout
    from fgbr_cli.structures import Array, FrameResult
    from fgbr_cli.video.reader import VideoReader

overlay_options = options.group_options(
    "overlay",
    OverlaySettings,
    click.option("--boxes/--no-boxes", default=True, help="Draw boxes and their labels."),
    options.trails,
    click.option(
        "--panels", is_flag=True, help="Show frame, background, foreground and detections together."
    ),
)


@click.command("render")
@options.video
@options.output_option("The overlay video (.mp4), or a preview of the scene (.png or .jpg).")
@click.option(
    "--detections",
    "detections_path",
    type=options.PATH,
    metavar="FILE",
    help="Draw these saved boxes instead of detecting.",
)
@overlay_options
@options.redaction_options
@click.option(
    "--keep-track",
    "keep_tracks",
    type=click.IntRange(1),
    metavar="ID",
    multiple=True,
    help="With --redact, leave this track visible. May be repeated.",
)
@click.option(
    "--audio/--no-audio",
    default=None,
    help="Keep the recording's audio.  [default: yes, unless --redact]",
)
@options.shape_options()
@options.detection_options
@options.reading_options
@options.force
@options.quiet
def command(
    video: Path,
    output: Path,
    detections_path: Path | None,
    overlay: OverlaySettings,
    redaction: RedactionSettings | None,
    keep_tracks: tuple[int, ...],
    audio: bool | None,
    shapes: options.ShapeOptions,
    detection: DetectionSettings,
    reading: options.ReadingOptions,
    force: bool,
    quiet: bool,
) -> None:
    """Draw boxes, tracks and running counts on the video, or preview a scene.

    The video is an H.264 MP4 with the recording's timing and audio. A preview shows the lines and
    zones on the background, with a grid to read coordinates from.

    \b
    Example:
      fgbr render gate.mp4 --detections gate.json --trails -o overlay.mp4
      fgbr render gate.mp4 --scene gate.toml -o preview.png
      fgbr render gate.mp4 --detections gate.json --redact blur --keep-track 7 -o export.mp4
    """
    if keep_tracks and not redaction:
        raise click.UsageError("--keep-track needs --redact")
    suffix = output.suffix.lower()
    if suffix not in MP4_SUFFIXES + IMAGE_OUTPUT_SUFFIXES:
        raise FgbrError("use .mp4 for a video, or .png or .jpg for a scene preview", path=output)
    inputs = video, detections_path, shapes.scene_path, detection.weights
    check_output(output, force=force, inputs=inputs)
    from fgbr_cli.analysis.overlays import save_overlay
    from fgbr_cli.rendering.renderer import save_scene_preview
    from fgbr_cli.timestamps.clock import Clock

    scene, redactor = shapes.load_scene(), None
    if redaction:
        from fgbr_cli.analysis.redaction import Redactor

        progress_factory = console.create_progress_factory("Finding what to hide", quiet=quiet)
        redactor = Redactor(
            replace(redaction, keep_tracks=keep_tracks), detection, progress_factory
        )
    recording = None
    if detections_path:
        recording = _open_saved_detections(detections_path, video, detection, reading)
    with (
        recording.open_video(reading.start, reading.end) if recording else reading.open_video(video)
    ) as reader:
        clock = Clock()
        has_start_time = clock.find_start_time(video, reader.tags) is not None
        layout = scene.resolve(reader.source.size, clock.get_camera_key(video, has_start_time))
        if suffix in IMAGE_OUTPUT_SUFFIXES:
            background = _compute_preview_background(reader, overlay, redactor)
            with write_output(output, force=force, inputs=inputs) as temporary_path:
                save_scene_preview(background, layout, temporary_path, overlay)
            return
        if recording:
            results = _read_saved_results(recording, reader, layout, detection.classes)
        else:
            pipeline = options.create_pipeline(detection)
            results = pipeline.detect(reader, pictures=True, ignored=layout.ignored)
        if redactor:
            redactor.find_regions(reader, reader.start, reader.end)  # while Ctrl-C is immediate
        with (
            console.defer_interrupt() as stop,
            write_output(output, force=force, inputs=inputs) as temporary_path,
            console.create_frame_progress(reader, quiet=quiet) as progress,
        ):
            results = progress.track(results, stop)
            save_overlay(
                reader, results, temporary_path, layout, overlay, redactor=redactor, audio=audio
            )
            if stop.is_set():
                raise PartialOutputInterrupt
        console.exit_with_status(video, reader.gaps)


def _compute_preview_background(
    reader: "VideoReader", settings: OverlaySettings, redactor: "Redactor | None"
) -> "Array":
    from fgbr_cli.background.bs_rnn import compute_median
    from fgbr_cli.video.sources import sample_frames

    if redactor:  # a median still shows stationary people
        _, picture = next(redactor(reader.path, reader, [(reader.start, reader.start)]))
        return picture.rgb()
    seconds = min(settings.preview_seconds, reader.duration or settings.preview_seconds)
    frames = sample_frames(reader, seconds, settings.preview_frame_count)
    return compute_median([frame.picture.rgb() for frame in frames])


def _open_saved_detections(
    path: Path, video: Path, detection: DetectionSettings, reading: options.ReadingOptions
) -> "Recording":
    from fgbr_cli.analysis.recordings import identify_video, open_recording
    from fgbr_cli.formats.detections import is_detection_file
    from fgbr_cli.timestamps.clock import Clock

    if not is_detection_file(path):
        raise FgbrError("saved detections end in .json, .jsonl, .csv or .txt", path=path)
    conf = detection.conf if options.is_explicit("conf") else None
    settings = InputSettings(fps=reading.fps, conf=conf, video=video, rotate=reading.rotate)
    recording = open_recording(path, Clock(), settings)
    source = recording.source
    if source.provenance and reading.rotate not in (0, source.provenance.rotate):
        message = f"was made from frames rotated by {source.provenance.rotate} degrees"
        raise FgbrError(f"{message}, not {reading.rotate}", path=path, parameter="rotate")
    if recording.detection_file and not recording.detection_file.summary.complete:
        console.print_warning(
            f"{path}: the run that saved it was interrupted, so later frames have no boxes"
        )
    if source.recording_id:
        is_other_video = source.recording_id != identify_video(video)
    else:
        is_other_video = not recording.is_sparse and Path(source.path).stem != video.stem
    if is_other_video:
        console.print_warning(f"{path}: was made from {source.path}, not from {video}")
    return recording


def _read_saved_results(
    recording: "Recording", reader: "VideoReader", layout: "SceneLayout", classes: tuple[str, ...]
) -> Iterator["FrameResult"]:
    """Return the frames of `reader` with the saved detections that pass the user's filters."""
    from fgbr_cli.rendering.renderer import attach_detections

    if options.is_explicit("classes"):
        recording = replace(recording, excluded_classes=frozenset(LABELS).difference(classes))
    return attach_detections(reader, recording.iterate_results(None, layout.ignored, 0.0, False))
