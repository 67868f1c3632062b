"""`fgbr watch`"""

import os
import shlex
import sys
from pathlib import Path

import click

from fgbr_cli.cli import console, options
from fgbr_cli.cli.survey_options import anchor_option
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.analysis import (
    ClipSettings,
    EventSettings,
    TrajectorySettings,
)
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.live import LIVE_TUNING, WatchSettings
from fgbr_cli.settings.rendering import RedactionSettings


def _parse_command(
    ctx: click.Context, param: click.Parameter, value: str | None
) -> tuple[str, ...]:
    if value is None:
        return ()
    try:
        # Backslashes are path separators on Windows, not escapes.
        arguments = shlex.split(value.replace("\\", "\\\\") if os.name == "nt" else value)
    except ValueError as error:
        raise click.BadParameter(str(error).lower()) from None
    if not arguments:
        raise click.BadParameter("names no program")
    return tuple(arguments)


def _parse_duration(
    ctx: click.Context, param: click.Parameter, value: float | None
) -> float | None:
    if value == 0:
        raise click.BadParameter("must be above 0")
    return value


@click.command("watch")
@click.argument("cameras", metavar="[NAME=]URL...", nargs=-1, required=True)
@options.output_option("The directory for the results; - prints events as JSON Lines instead.")
@click.option(
    "--duration",
    type=options.SECONDS,
    callback=_parse_duration,
    help="Stop after this long: 90, 15m or 12h.  [default: at Ctrl-C]",
)
@options.shape_options()
@anchor_option
@options.bin_length
@click.option(
    "--min-duration",
    type=options.SECONDS,
    default=EventSettings().min_duration,
    help="Report a visit only once it has lasted this long: 3s, 5m.",
)
@click.option(
    "--on-event",
    metavar="COMMAND",
    callback=_parse_command,
    help="Run this, without a shell, as each event starts, with its JSON on standard input.",
)
@click.option("--clips", is_flag=True, help="Save a thumbnail and a clip of each event.")
@click.option(
    "--pad",
    type=options.SECONDS,
    default=f"{ClipSettings().pad:g}s",
    show_default=True,
    help="The least video in a clip before and after the visit.",
)
@options.redaction_options
@click.option(
    "--timezone", metavar="ZONE", help="The time zone of the results.  [default: the machine's]"
)
@options.detection_options
@options.fps
@options.rotate
@options.quiet
def command(
    cameras: tuple[str, ...],
    output: Path,
    duration: float | None,
    shapes: options.ShapeOptions,
    anchor: str,
    bin_seconds: float,
    min_duration: float,
    on_event: tuple[str, ...],
    clips: bool,
    pad: float,
    redaction: RedactionSettings | None,
    timezone: str | None,
    detection: DetectionSettings,
    fps: float | None,
    rotate: int,
    quiet: bool,
) -> None:
    """Detect, count and report events on live cameras.

    Each camera is an rtsp:// or http:// URL, or - for standard input. ${VARIABLE} in a URL is read
    from the environment. The directory gets hourly detection files, which count, events, search
    and report read, and counts.csv and events.csv, which grow as things happen.

    \b
    Example:
      fgbr watch 'gate=rtsp://admin:${PASSWORD}@192.0.2.8/live' --scene site.toml -o results
      fgbr watch rtsp://192.0.2.9/live --classes person -o -
    """
    if redaction and not clips:
        raise click.UsageError("--redact needs --clips")
    from fgbr_cli.live.address import parse_addresses
    from fgbr_cli.live.watcher import watch_cameras
    from fgbr_cli.pipeline.pipeline import Pipeline

    addresses = parse_addresses(cameras, os.environ)
    settings = WatchSettings(
        duration=duration,
        rotate=rotate,
        fps=fps,
        timezone=timezone,
        bin=bin_seconds,
        clips=clips,
        redaction=redaction,
        on_event=on_event,
        trajectories=TrajectorySettings(anchor=anchor),
        events=EventSettings(min_duration=min_duration),
        clip=ClipSettings(pad=pad),
    )
    directory = None if output == Path("-") else output
    scene, pipeline = shapes.load_scene(), Pipeline(**vars(detection), tuning=LIVE_TUNING)
    with console.defer_interrupt() as stop_event:
        monitors = watch_cameras(
            addresses,
            pipeline,
            scene,
            settings,
            directory,
            stop_event,
            report_line=None if directory else _print_line,
            report_status=lambda text: console.print_message(text, quiet=quiet),
        )
    if not any(monitor.frame_count for monitor in monitors):
        cause = monitors[0].failure or "the camera did not answer in time"
        raise FgbrError(f"no video was analyzed: {cause}", path=monitors[0].address.name)
    for monitor in monitors:
        name = monitor.address.name
        if monitor.frame_count:
            console.print_message(f"{name}: {monitor.frame_count:,} frames", quiet=quiet)
        else:
            console.print_warning(f"{name}: no video was analyzed")
    if any(monitor.has_gaps or not monitor.frame_count for monitor in monitors):
        sys.exit(console.EXIT_GAPS)


def _print_line(line: bytes) -> None:
    sys.stdout.buffer.write(line)
    sys.stdout.buffer.flush()
