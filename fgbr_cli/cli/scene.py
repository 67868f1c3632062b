"""`fgbr scene`"""

import threading
import webbrowser
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.survey_options import SurveyOptions, anchor_option
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.study import EditorSettings


@click.command("scene")
@click.argument("path", metavar="INPUT|DETECTIONS", type=options.PATH)
@click.option(
    "--scene",
    "scene_path",
    type=options.PATH,
    metavar="FILE.toml",
    required=True,
    help="The scene file to edit or create.",
)
@click.option(
    "--camera",
    metavar="NAME",
    help="Edit or create [cameras.NAME], in a scene file for several cameras.",
)
@click.option(
    "--port", type=click.IntRange(0, 65535), default=0, help="By default, any free port is used."
)
@click.option("--no-browser", is_flag=True, help="Only print the editor's address.")
@anchor_option
@options.clock_options()
@click.option("--video", type=options.PATH, help="The video of a file of detections.")
@options.model_options
@options.reading_options
@options.quiet
def command(
    path: Path,
    scene_path: Path,
    camera: str | None,
    port: int,
    no_browser: bool,
    anchor: str,
    clock: ClockSettings,
    video: Path | None,
    detection: DetectionSettings,
    reading: options.ReadingOptions,
    quiet: bool,
) -> None:
    """Edit lines, zones and the ground calibration in a browser, with live counts.

    The page shows the empty scene and a sample of trajectories: those of the first two minutes of
    a video, or of --start to --end. It is served only to this computer. Ctrl-C stops it.

    \b
    Example:
      fgbr scene road.json --scene junction.toml
    """
    from fgbr_cli.formats.detections import is_detection_file
    from fgbr_cli.scene.shapes import Scene
    from fgbr_cli.web.editor import SceneEditor
    from fgbr_cli.web.server import EditorServer

    if scene_path.suffix.lower() != ".toml":
        raise click.BadParameter(f"{scene_path} should end in .toml", param_hint="--scene")
    settings = EditorSettings()
    if reading.end is None and not is_detection_file(path):
        reading = replace(reading, end=(reading.start or 0) + settings.max_video_seconds)
    shapes = options.ShapeOptions(None, (), (), ())
    inputs = SurveyOptions(shapes, clock, detection, reading, anchor, None, None, video)
    survey = inputs.open_survey([path], "scene", quiet=quiet, keep_samples=True, scene=Scene())
    editor = SceneEditor(survey, scene_path, camera, TrajectorySettings(anchor=anchor), settings)
    for warning in (*survey.warnings, *survey.failures):
        console.print_warning(warning)
    with EditorServer(editor, port) as server, suppress(KeyboardInterrupt):
        click.echo(server.url)
        console.print_message("The editor is at that address. Ctrl-C stops it.", quiet=quiet)
        if not no_browser:  # a text-mode browser blocks until it is closed
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
