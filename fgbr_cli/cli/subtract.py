"""`fgbr subtract`"""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from fgbr_cli.cli import console, options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.video import IMAGE_OUTPUT_SUFFIXES, MP4_SUFFIXES
from fgbr_cli.storage.atomic import PartialOutputInterrupt, check_output, write_output

if TYPE_CHECKING:
    from fgbr_cli.background.subtraction import Subtraction
    from fgbr_cli.video.reader import VideoReader

_MODEL_OPTIONS = ("weights", "preset", "every_frame", "device", "engine", "threads")


@click.command("subtract")
@options.video
@click.option(
    "--mask",
    type=click.Path(readable=False),  # a str, since Path drops the slash that marks a directory
    metavar="M.mkv|DIR/",
    help="White objects on black: a lossless video, or a directory of bin000001.png as in CDnet.",
)
@click.option("--foreground", type=options.PATH, metavar="F.mp4", help="The objects on black.")
@click.option(
    "--residual", type=options.PATH, metavar="R.mp4", help="Each frame minus its background."
)
@click.option(
    "--background",
    "backgrounds",
    type=options.PATH,
    multiple=True,
    metavar="B.mp4|B.png",
    help="The empty scene, as a video or as one image. Give it twice for both.",
)
@click.option(
    "--feedback",
    is_flag=True,
    help="Run the detector too, so that people and vehicles that stop stay in the foreground.",
)
@options.model_options
@options.reading_options
@options.force
@options.quiet
def command(
    video: Path,
    mask: str | None,
    foreground: Path | None,
    residual: Path | None,
    backgrounds: tuple[Path, ...],
    feedback: bool,
    detection: DetectionSettings,
    reading: options.ReadingOptions,
    force: bool,
    quiet: bool,
) -> None:
    """Separate moving objects from the background.

    INPUT is a video file or a directory of images. All requested outputs are written in one pass.
    The options from --weights to --threads apply to --feedback.

    \b
    Example:
      fgbr subtract gate.mp4 --mask mask.mkv --background empty.png
      fgbr subtract gate.mp4 --feedback --foreground objects.mp4
    """
    outputs = _collect_outputs(mask, foreground, residual, backgrounds)
    if not feedback and (unused := next(filter(options.is_explicit, _MODEL_OPTIONS), None)):
        console.print_warning(f"--{unused.replace('_', '-')} has no effect without --feedback")
    inputs = video, detection.weights
    for path in outputs.values():
        check_output(path, force=force, inputs=inputs)
    _protect_other_images(outputs, video)
    from fgbr_cli.rendering.subtraction_outputs import write_subtractions

    with reading.open_video(video) as reader:
        detailed = bool(outputs.keys() & {"background", "background_image", "residual"})
        with console.defer_interrupt() as interrupt, ExitStack() as stack:
            temporary_paths = {
                name: stack.enter_context(write_output(path, force=force, inputs=inputs))
                for name, path in outputs.items()
            }
            with console.create_frame_progress(reader, quiet=quiet) as progress:
                results = _run_subtraction(reader, detection if feedback else None, detailed)
                write_subtractions(reader, progress.track(results, interrupt), temporary_paths)
            if interrupt.is_set():
                raise PartialOutputInterrupt
        console.exit_with_status(video, reader.gaps)


def _collect_outputs(
    mask: str | None, foreground: Path | None, residual: Path | None, backgrounds: tuple[Path, ...]
) -> dict[str, Path]:
    """Return the paths under the names that `write_subtractions` takes."""
    videos = {"foreground": foreground, "residual": residual}
    outputs = [(name, path) for name, path in videos.items() if path]
    for path in backgrounds:
        is_image = path.suffix.lower() in IMAGE_OUTPUT_SUFFIXES
        outputs.append(("background_image" if is_image else "background", path))
    for name, path in outputs:
        if name != "background_image" and path.suffix.lower() not in MP4_SUFFIXES:
            alternative = ", or .png or .jpg for an image" * (name == "background")
            raise FgbrError(f"use .mp4 for the {name} video{alternative}", path=path)
    if mask:
        path = Path(mask)
        if mask.endswith(("/", os.sep)) or path.is_dir() or not path.suffix:
            outputs.append(("mask_directory", path))
        elif path.suffix.lower() == ".mkv":
            outputs.append(("mask", path))
        else:
            raise FgbrError("use .mkv for a lossless mask video, or DIR/ for PNG files", path=path)
    if not outputs:
        raise click.UsageError("give --mask, --foreground, --residual or --background")
    if len(dict(outputs)) < len(outputs):
        raise click.UsageError("--background takes one video and one image at most")
    path, count = Counter(path.resolve() for _, path in outputs).most_common(1)[0]
    if count > 1:
        raise FgbrError(f"is named for {count} outputs; give each its own file", path=path)
    return dict(outputs)


def _protect_other_images(outputs: dict[str, Path], video: Path) -> None:
    """Refuse to replace a directory of other images, or an input frame, even with --force."""
    image_path = outputs.get("background_image")
    if image_path and image_path.resolve().parent == video.resolve():
        message = "would be one of the input's frames; name another directory"
        raise FgbrError(message, path=image_path)
    if not (directory := outputs.get("mask_directory")):
        return
    for path in outputs.values():
        if directory.resolve() in path.resolve().parents:
            raise FgbrError("is inside the directory of masks; name a path outside it", path=path)
    for entry in directory.iterdir() if directory.is_dir() else ():
        if not re.fullmatch(r"bin\d+\.png|\.DS_Store", entry.name):
            message = f"contains other files, such as {entry.name}; name a new directory"
            raise FgbrError(message, path=directory)


def _run_subtraction(
    reader: "VideoReader", detection: DetectionSettings | None, detailed: bool
) -> Iterator["Subtraction"]:
    if detection is None:
        from fgbr_cli.background.subtractor import subtract  # without the detector's imports

        return subtract(reader, detailed=detailed)
    return options.create_pipeline(detection).subtract(reader, feedback=True, detailed=detailed)
