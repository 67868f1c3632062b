"""fgbr label"""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import click

from fgbr_cli.cli import console, options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.settings.training import QUICK_TEACHER, WEIGHTS_TEACHER, TeacherSettings


@click.command()
@options.videos
@options.output_option("The directory for the label files.")
@click.option(
    "--interval",
    type=options.SECONDS,
    default=TeacherSettings.interval,
    show_default=True,
    help="Time between labelled frames. At 0.7 s or less, tracking smooths the labels.",
)
@click.option("--quick", is_flag=True, help="Use four views of each frame instead of ten.")
@click.option(
    "--weights", type=options.PATH, help="Label with these fgbr weights, not with the large model."
)
@options.combine_options(options.reading_options, options.device, options.force, options.quiet)
def command(
    videos: tuple[Path, ...],
    output: Path,
    interval: float,
    quick: bool,
    weights: Path | None,
    device: str,
    force: bool,
    quiet: bool,
    reading: options.ReadingOptions,
) -> None:
    """Label video with a large model, for `fgbr train`.

    The model is downloaded on first use. Run the same command again to resume after an
    interruption: recordings that have a label file are skipped.

    \b
    Example:
      fgbr label recordings/*.mp4 -o labels --interval 5
    """
    from fgbr_cli.formats import model_labels
    from fgbr_cli.storage.atomic import write_output
    from fgbr_cli.structures import Labels
    from fgbr_cli.training.labelling import Labeller, WeightsLabeller

    if weights and quick:
        raise click.UsageError("--quick applies to the large model, not to --weights")
    name, count = Counter(path.resolve().name for path in videos).most_common(1)[0]
    if count > 1:
        raise FgbrError(
            f"{name}: {count} inputs have this name; label them into separate directories"
        )
    labeller: Labeller | WeightsLabeller
    if weights:
        settings = replace(WEIGHTS_TEACHER, model=weights.name, interval=interval)
        labeller = WeightsLabeller(weights, settings, device)
    else:
        settings = replace(QUICK_TEACHER if quick else TeacherSettings(), interval=interval)
        labeller = Labeller(settings, device)
    has_gaps = False
    for path in videos:
        label_path = output / (path.resolve().name + model_labels.SUFFIX)
        if label_path.exists() and not force:
            console.print_warning(
                f"{label_path}: already exists and is kept; use --force to replace it"
            )
            continue
        with (
            reading.open_video(path) as video,
            console.create_frame_progress(video, quiet=quiet) as progress,
        ):
            output.mkdir(parents=True, exist_ok=True)
            frames = labeller.label_video(video, lambda frame: progress.advance())
        with (
            write_output(label_path, force=force, inputs=videos) as temporary_path,
            temporary_path.open("w") as stream,
        ):
            labels = Labels(
                label_path, frames, STAGE_CLASSES, path, fps=reading.fps, rotate=reading.rotate
            )
            model_labels.write_labels(stream, labels, settings.model)
        console.print_gap_warnings(path, video.gaps)
        has_gaps |= bool(video.gaps)
    click.get_current_context().exit(console.EXIT_GAPS if has_gaps else 0)
