"""`fgbr detect`"""

from dataclasses import replace
from pathlib import Path

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.detection_outputs import OutputSet, output_options
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import DetectionSettings


@click.command("detect")
@options.video
@output_options
@options.detection_options
@options.reading_options
@options.shape_options(lines=False, zones=False)
@options.clock_options()
@options.force
@options.quiet
def command(
    video: Path,
    output_paths: tuple[Path, ...],
    format_names: tuple[str, ...],
    detection: DetectionSettings,
    reading: options.ReadingOptions,
    shapes: options.ShapeOptions,
    clock: ClockSettings,
    force: bool,
    quiet: bool,
) -> None:
    """Detect, classify and track objects, and save their boxes.

    INPUT is a video file or a directory of images.

    \b
    Example:
      fgbr detect gate.mp4 -o gate.json -o gate.csv
      fgbr detect gate.mp4 --classes person -o - | jq .detections
    """
    inputs = video, shapes.scene_path, detection.weights
    outputs = OutputSet(output_paths, format_names, inputs, force=force)
    save_detections(video, outputs, detection, reading, shapes, clock, quiet=quiet)


def save_detections(
    video: Path,
    outputs: OutputSet,
    detection: DetectionSettings,
    reading: options.ReadingOptions,
    shapes: options.ShapeOptions,
    clock_settings: ClockSettings,
    *,
    quiet: bool,
    proposals: bool = False,
) -> None:
    """Run both stages, or with `proposals` only the first, and exit with the run's status."""
    from fgbr_cli.structures import Summary
    from fgbr_cli.timestamps.clock import Clock

    scene, clock = shapes.load_scene(), Clock(clock_settings)
    with reading.open_video(video) as reader:
        start = clock.find_start_time(video, reader.tags)
        camera_key = clock.get_camera_key(video, has_start_time=start is not None)
        ignored = scene.resolve(reader.source.size, camera_key).ignored
        pipeline = options.create_pipeline(detection)
        source = pipeline.describe(reader, proposals=proposals)
        source = replace(source, start_time=start.time if start else None)
        if source.fps_assumed:
            console.print_warning(
                f"{video}: has no frame rate, so times assume {source.fps:g} fps; set it with --fps"
            )
        run_stages = pipeline.propose if proposals else pipeline.detect
        with console.defer_interrupt() as stop, outputs.open(source):
            with console.create_frame_progress(reader, quiet=quiet) as progress:
                for result in progress.track(run_stages(reader, ignored=ignored), stop):
                    outputs.write(result)
            summary = Summary(progress.completed, tuple(reader.gaps), complete=not stop.is_set())
            outputs.close(summary, interrupted=not summary.complete)
    console.exit_with_status(video, summary.gaps, complete=summary.complete)
