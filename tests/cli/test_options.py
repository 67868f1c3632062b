import click
import pytest
from click.testing import CliRunner

from fgbr_cli.cli import options
from fgbr_cli.settings.clock import ClockSettings
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.rendering import RedactionSettings


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("90", 90), (".5s", 0.5), ("15m", 900), ("1h 30min", 5400), ("1:02:03.5", 3723.5)],
)
def test_durations_are_parsed(text, seconds):
    assert options.SECONDS.convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["", "-1", "nan", "1:75", "soon", "9" * 400])
def test_invalid_durations_are_rejected(text):
    with pytest.raises(click.BadParameter):
        options.SECONDS.convert(text, None, None)


@pytest.mark.parametrize(
    "arguments",
    [("--conf", "nan"), ("--classes", "cat"), ("--device", "gpu"), ("--fps", 0), ("--rotate", 45)],
)
def test_an_invalid_value_is_a_usage_error(fgbr, arguments):
    result = fgbr("render", "a.mp4", "-o", "b.mp4", *arguments)
    assert result.exit_code == 2 and arguments[0] in result.stderr


def test_each_group_passes_one_typed_object():
    received = {}

    @click.command()
    @options.detection_options
    @options.reading_options
    @options.shape_options(lines=False)
    @options.clock_options(consecutive=True)
    @options.redaction_options
    def command(**arguments):
        received.update(arguments)

    arguments = (
        "--conf .5 --classes car --start 1m --rotate 90 --zone z --consecutive --redact blur"
    )
    CliRunner().invoke(command, arguments, catch_exceptions=False)
    assert received == {
        "detection": DetectionSettings(conf=0.5, classes=("car",)),
        "reading": options.ReadingOptions(start=60, rotate=90),
        "shapes": options.ShapeOptions(zones=("z",)),
        "clock": ClockSettings(consecutive=True),
        "redaction": RedactionSettings("blur"),
    }


def test_an_option_without_a_parameter_fails_at_definition():
    with pytest.raises(TypeError, match="renamed"):
        options.group_options("reading", options.ReadingOptions, click.option("--renamed"))


def test_a_url_points_to_watch_without_its_password(fgbr):
    result = fgbr("render", "rtsp://admin:secret@camera.invalid/1", "-o", "b.mp4")
    assert result.exit_code == 1
    assert "watch" in result.stderr and "secret" not in result.stderr
