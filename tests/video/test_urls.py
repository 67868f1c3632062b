from pathlib import Path

import pytest

from fgbr_cli import FgbrError, VideoReader
from fgbr_cli.video.urls import is_url, redact_url


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("rtsp://admin:secret@127.0.0.1:554/a?channel=1", "rtsp://127.0.0.1:554/a?channel=1"),
        ("rtsp://admin:se@cr/et#1@127.0.0.1/a", "rtsp://127.0.0.1/a"),
        ("http://127.0.0.1/a?user=b&pwd=secret&c=1", "http://127.0.0.1/a?user=b&pwd=***&c=1"),
        ("http://127.0.0.1/a?loginpas=secret&p=secret", "http://127.0.0.1/a?loginpas=***&p=***"),
        ("rtsp://127.0.0.1/user=b_password=secret", "rtsp://127.0.0.1/user=b_password=***"),
        ("http://127.0.0.1/a?password=se@cret", "http://***"),
    ],
)
def test_credentials_are_redacted(url, expected):
    assert redact_url(url) == expected


@pytest.mark.parametrize("name", ["a.mp4", "C:/a.mp4", "C:\\a.mp4", "2026-01-02T10:00:00.mp4"])
def test_a_file_name_is_not_a_url(name):
    assert not is_url(name)


@pytest.mark.parametrize(
    "arguments",
    [
        ["{}"],
        ["detect", "a.mp4", "{}", "-o", "a.json"],
        ["detect", "gate={}", "-o", "a.json"],
        ["watch", "--duration", "{}", "-o", "-"],
    ],
)
def test_an_error_about_a_misplaced_url_does_not_show_its_password(arguments, fgbr):
    result = fgbr(*(each.format("rtsp://admin:se cret@127.0.0.1/gate") for each in arguments))
    assert "127.0.0.1/gate" in result.stderr and "cret" not in result.output


@pytest.mark.parametrize("convert", [str, Path])
def test_the_reader_points_to_watch_without_showing_the_password(convert):
    with pytest.raises(FgbrError, match="fgbr watch") as error:
        VideoReader(convert("rtsp://admin:secret@127.0.0.1/gate"))
    assert "secret" not in str(error.value)
