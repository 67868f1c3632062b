"""Options shared between commands, so that each has one definition.

An option group is a decorator that adds several options and passes the command one typed object.
"""

import functools
import inspect
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fgbr_cli.settings.analysis import CountSettings
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import ENGINES, PRESETS, DetectionSettings
from fgbr_cli.settings.rendering import REDACTION_MODES, RedactionSettings
from fgbr_cli.video.urls import reject_url

if TYPE_CHECKING:
    from fgbr_cli.pipeline.pipeline import Pipeline
    from fgbr_cli.scene.shapes import Scene
    from fgbr_cli.video.reader import VideoReader

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

_DEFAULTS = DetectionSettings()


class LocalPath(click.Path):
    """Rejects a URL before `Path` mangles it, or a message repeats its password."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        reject_url(value)
        return super().convert(value, param, ctx)


class Seconds(click.ParamType[float]):
    """A time offset or a duration: 90, 90s, 15m, 1h30m, 1d, 1:30 or 1:02:03.5."""

    name = "time"
    _NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
    _PATTERNS = (
        rf"(?:{_NUMBER}d)?(?:{_NUMBER}h)?(?:{_NUMBER}m(?:in)?)?(?:{_NUMBER}s?)?",
        r"()(?:(\d+):)?(\d+):([0-5]?\d(?:\.\d*)?)",
    )

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        if not isinstance(value, str):
            return float(value)
        for pattern in self._PATTERNS:
            if (match := re.fullmatch(pattern, value.lower().replace(" ", ""))) and match[0]:
                parts = zip(match.groups(), (86400, 3600, 60, 1), strict=True)
                if math.isfinite(seconds := sum(float(n or 0) * unit for n, unit in parts)):
                    return seconds
        self.fail(f"{value!r} is not a time such as 90, 15m, 1h30m or 1:02:03", param, ctx)


class FiniteFloatRange(click.FloatRange):
    """A range that also rejects infinity and NaN, which passes click's bounds checks."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if not math.isfinite(number):
            self.fail(f"{value!r} is not a number", param, ctx)
        return number


SECONDS = Seconds()
# The library checks that a path exists: a missing file is an error (1), not wrong usage (2).
PATH = LocalPath(path_type=Path, readable=False)


def combine_options(*decorators: Decorator) -> Decorator:
    """Compose option decorators. --help lists them in this order."""

    def decorate(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def group_options(name: str, build: Callable[..., object], *decorators: Decorator) -> Decorator:
    """Add options, and pass `build(**their_values)` to the command as the argument `name`.

    Raises TypeError at import time if `build` does not accept exactly these options.
    """
    add_options = combine_options(*decorators)
    probe = click.command(add_help_option=False)(add_options(lambda: None))
    option_names = [str(parameter.name) for parameter in probe.params]
    inspect.signature(build).bind(**dict.fromkeys(option_names))

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def invoke_command(**arguments: Any) -> Any:
            values = {option_name: arguments.pop(option_name) for option_name in option_names}
            return command(**arguments, **{name: build(**values)})

        return add_options(invoke_command)

    return decorate


def is_explicit(name: str) -> bool:
    """Whether the user set this option of the running command, even to its default value."""
    source = click.get_current_context().get_parameter_source(name)
    return source not in (None, click.core.ParameterSource.DEFAULT)


def output_option(help: str, *, required: bool = True) -> Decorator:
    return click.option("-o", "--output", type=PATH, required=required, help=help)


def _parse_classes(
    ctx: click.Context, param: click.Parameter, values: tuple[str, ...]
) -> tuple[str, ...]:
    names = ",".join(values).lower().replace(",", " ").split()
    if unknown := [name for name in names if name not in CLASSES]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join(CLASSES)}")
    return tuple(name for name in CLASSES if name in names) or _DEFAULTS.classes


def _parse_device(ctx: click.Context, param: click.Parameter, value: str) -> str:
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", value.lower()):
        raise click.BadParameter(f"{value!r} is not auto, cpu, cuda or cuda:N")
    return value.lower()


def _parse_bin(ctx: click.Context, param: click.Parameter, value: float) -> float:
    if not CountSettings(bin=value).bin_is_usable:
        raise click.BadParameter("must be a whole number of seconds, from one second to one day")
    return value


video = click.argument("video", metavar="INPUT", type=PATH)
videos = click.argument("videos", metavar="INPUT...", type=PATH, nargs=-1, required=True)
trails = click.option("--trails", is_flag=True, help="Draw the recent path of each track.")
force = click.option("--force", is_flag=True, help="Replace existing outputs.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print only warnings and errors.")
bin_length = click.option(
    "--bin",
    "bin_seconds",
    type=SECONDS,
    default=f"{CountSettings().bin / 60:g}m",
    callback=_parse_bin,
    show_default=True,
    help="The length of each time bin.",
)

conf = click.option(
    "--conf",
    type=FiniteFloatRange(0, 1),
    metavar="SCORE",
    default=_DEFAULTS.conf,
    show_default=True,
    help="Drop boxes with a lower score.",
)
classes = click.option(
    "--classes",
    metavar="NAME,...",
    multiple=True,
    callback=_parse_classes,
    help=f"Keep only some of: {', '.join(CLASSES)}.",
)
weights = click.option("--weights", type=PATH, help="Use these weights, not the shipped ones.")
preset = click.option(
    "--preset",
    type=click.Choice(PRESETS, case_sensitive=False),
    default=_DEFAULTS.preset,
    show_default=True,
    help="Trade accuracy for speed.",
)
every_frame = click.option(
    "--every-frame", is_flag=True, help="Run the networks on every frame; interpolate nothing."
)
device = click.option(
    "--device",
    metavar="auto|cpu|cuda[:N]",
    default=_DEFAULTS.device,
    callback=_parse_device,
    help="The inference device; auto selects a GPU if there is one.",
)
engine = click.option(
    "--engine",
    type=click.Choice(ENGINES, case_sensitive=False),
    default=_DEFAULTS.engine,
    help="The inference engine; auto is OpenVINO on a CPU and torch on a GPU.",
)
threads = click.option(
    "--threads",
    type=click.IntRange(1),
    metavar="N",
    help="Cores for the networks.  [default: all]",
)

model_options = group_options(
    "detection", DetectionSettings, weights, preset, every_frame, device, engine, threads
)
proposal_options = group_options(
    "detection", DetectionSettings, conf, weights, preset, every_frame, device, engine, threads
)
detection_options = group_options(
    "detection",
    DetectionSettings,
    *(conf, classes, weights, preset, every_frame, device, engine, threads),
)


def create_pipeline(detection: DetectionSettings) -> "Pipeline":
    """Import and construct the pipeline only when a command needs it."""
    from fgbr_cli.pipeline.pipeline import Pipeline

    return Pipeline(**vars(detection))


@dataclass(frozen=True)
class ReadingOptions:
    """Which part of a video is read, and how."""

    start: float | None = None  # seconds
    end: float | None = None  # seconds
    fps: float | None = None
    rotate: int = 0  # degrees clockwise

    def open_video(self, path: Path) -> "VideoReader":
        from fgbr_cli.video.reader import VideoReader

        return VideoReader(path, start=self.start, end=self.end, fps=self.fps, rotate=self.rotate)


start = click.option("--start", type=SECONDS, help="Begin at this offset: 90, 15m or 1:02:03.")
end = click.option("--end", type=SECONDS, help="Stop before this offset.")
fps = click.option(
    "--fps",
    type=FiniteFloatRange(0, 1000, min_open=True),
    metavar="RATE",
    help="The frame rate of an image directory or a raw stream; overrides any timestamps.",
)
rotate = click.option(
    "--rotate",
    type=click.Choice((0, 90, 180, 270)),
    default=0,
    help="Rotate the frames clockwise by this many degrees, for a camera mounted sideways.",
)
reading_options = group_options("reading", ReadingOptions, start, end, fps, rotate)


@dataclass(frozen=True)
class ShapeOptions:
    """A scene file, and the unparsed shapes from the command line."""

    scene_path: Path | None = None
    lines: tuple[str, ...] = ()
    zones: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()

    def load_scene(self) -> "Scene":
        from fgbr_cli.formats.scene import load_scene

        return load_scene(self.scene_path, self.lines, self.zones, self.ignored)


_scene = click.option(
    "--scene",
    "scene_path",
    type=PATH,
    metavar="FILE.toml",
    help="Lines, zones and ignored regions.",
)
line = click.option(
    "--line", "lines", metavar="NAME:x1,y1,x2,y2", multiple=True, help="A counting line."
)
zone = click.option(
    "--zone", "zones", metavar="NAME:x1,y1,x2,y2,x3,y3,...", multiple=True, help="A zone."
)
ignore = click.option(
    "--ignore",
    "ignored",
    metavar="x1,y1,x2,y2,x3,y3,...",
    multiple=True,
    help="A region whose objects are dropped.",
)


def shape_options(*, lines: bool = True, zones: bool = True) -> Decorator:
    """Pass `shapes: ShapeOptions`. `lines` and `zones` enable --line and --zone."""
    return group_options(
        "shapes",
        ShapeOptions,
        _scene,
        *([line] if lines else []),
        *([zone] if zones else []),
        ignore,
    )


_start_time = click.option(
    "--start-time", metavar="TIME", help="The clock time of the first frame: 2026-03-09T07:30:00."
)
time_pattern = click.option(
    "--time-pattern", metavar="PATTERN", help="The format of times in file names: %Y%m%d_%H%M%S."
)
timezone = click.option(
    "--timezone", metavar="ZONE", help="The time zone of the results, such as Europe/London."
)
recorder_timezone = click.option(
    "--recorder-timezone", metavar="ZONE", help="The time zone of file names, if it differs."
)
_consecutive = click.option(
    "--consecutive", is_flag=True, help="The inputs are one recording, in argument order."
)


def clock_options(*, start_time: bool = True, consecutive: bool = False) -> Decorator:
    """Pass `clock: ClockSettings`. The flags enable --start-time and --consecutive."""
    return group_options(
        "clock",
        ClockSettings,
        *([_start_time] if start_time else []),
        time_pattern,
        timezone,
        recorder_timezone,
        *([_consecutive] if consecutive else []),
    )


def _build_redaction_settings(redact: str | None) -> RedactionSettings | None:
    return RedactionSettings(mode=redact) if redact else None


redaction_options = group_options(
    "redaction",
    _build_redaction_settings,
    click.option(
        "--redact",
        type=click.Choice(REDACTION_MODES, case_sensitive=False),
        help="Blur people and vehicles, or replace them with the background. Drops the audio.",
    ),
)
