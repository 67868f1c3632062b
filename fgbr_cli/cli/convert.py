"""`fgbr convert`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.detection_outputs import OutputSet, output_options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.formats import CLASSLESS_FORMATS
from fgbr_cli.storage.atomic import write_output

if TYPE_CHECKING:
    from fgbr_cli.formats.detection_file import DetectionFile

_PLACEHOLDER_FPS = 1.0  # for outputs that store no times


@click.command("convert")
@click.argument("input_path", metavar="DETECTIONS", type=options.PATH)
@output_options
@click.option(
    "--images",
    "image_directory",
    type=options.PATH,
    metavar="DIR",
    help="Also save the frames as JPEG files, under the names that coco-dataset lists.",
)
@click.option(
    "--video",
    type=options.PATH,
    help="The video of the detections, if it has moved or the file does not name it.",
)
@click.option(
    "--fps",
    type=options.FiniteFloatRange(0, 1000, min_open=True),
    metavar="RATE",
    help="The frame rate, for a file that stores no times.",
)
@options.force
@options.quiet
def command(
    input_path: Path,
    output_paths: tuple[Path, ...],
    format_names: tuple[str, ...],
    image_directory: Path | None,
    video: Path | None,
    fps: float | None,
    force: bool,
    quiet: bool,
) -> None:
    """Write saved detections in other formats, without running the networks.

    \b
    Example:
      fgbr convert gate.json -o gate.csv -o cvat.xml
      fgbr convert gate.json --format coco-dataset -o dataset.json --images images
    """
    from fgbr_cli.formats.coco import save_dataset_images
    from fgbr_cli.formats.media_lookup import find_source_video
    from fgbr_cli.structures import Summary

    inputs = input_path, video
    outputs = OutputSet(output_paths, format_names, inputs, force=force)
    needs_times = any(output.format not in CLASSLESS_FORMATS for output in outputs.outputs)
    saved = _open_detections(input_path, video, fps if needs_times else _PLACEHOLDER_FPS)
    source = saved.source
    if source.width:
        video = video or find_source_video(input_path, source.path)
    if video and video.is_dir():  # a COCO dataset lists its files
        source = replace(source, path=str(video))
    if not saved.tracked or (source.provenance and source.provenance.classes == ("object",)):
        outputs = OutputSet(output_paths, format_names, inputs, force=force, tracked=False)

    if image_directory:
        if video is None:
            raise FgbrError("its video was not found", path=input_path, parameter="video")
        protected_paths = input_path, video, *output_paths
        with (
            write_output(image_directory, force=force, inputs=protected_paths) as directory,
            console.Progress(str(image_directory), saved.summary.frames, quiet=quiet) as progress,
        ):
            save_dataset_images(directory, video, source, progress.track(saved))
    with (
        outputs.open(source),
        console.Progress(input_path.name, source.frames, quiet=quiet) as progress,
    ):
        for result in progress.track(saved):
            if result.number < 1:
                raise FgbrError(
                    f"the image id {result.number} is not a frame number, which counts from 1",
                    path=input_path,
                )
            outputs.write(result)
        outputs.close(Summary(progress.completed, saved.summary.gaps, saved.summary.complete))
    console.print_gap_warnings(source.path, saved.summary.gaps)
    if not saved.summary.complete:
        console.print_warning(f"{input_path}: is from a run that did not finish")


def _open_detections(path: Path, video: Path | None, fps: float | None) -> "DetectionFile":
    """Open `path`. If it does not describe its source, take the description from `video`."""
    from fgbr_cli.formats.detections import read_detections

    if video is None:
        return read_detections(path, fps=fps)
    with options.ReadingOptions(fps=fps).open_video(video) as reader:
        video_source = reader.source
    saved = read_detections(path, fps=video_source.fps)
    if saved.source.width:
        return saved
    return replace(saved, source=replace(video_source, frames=saved.source.frames))
