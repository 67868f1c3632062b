"""`fgbr propose`"""

from pathlib import Path

import click

from fgbr_cli.cli import options
from fgbr_cli.cli.detect import save_detections
from fgbr_cli.cli.detection_outputs import OutputSet, output_options
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import DetectionSettings


@click.command("propose")
@options.video
@output_options
@options.proposal_options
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
    """Run only the first stage, and save its boxes, all labelled "object".

    INPUT is a video file or a directory of images. Proposals have no track ids, so a .txt output
    is in the format mot-det.

    \b
    Example:
      fgbr propose gate.mp4 --conf 0.1 -o proposals.json
    """
    inputs = video, shapes.scene_path, detection.weights
    outputs = OutputSet(output_paths, format_names, inputs, force=force, tracked=False)
    save_detections(video, outputs, detection, reading, shapes, clock, quiet=quiet, proposals=True)
