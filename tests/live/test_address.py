import pytest

from fgbr_cli import FgbrError
from fgbr_cli.live.address import parse_addresses

ENVIRONMENT = {"PASSWORD": "se/cr@t#%41", "GATE": "rtsp://admin:secret@127.0.0.1/secret-token"}


@pytest.mark.parametrize(
    ("text", "name", "url"),
    [
        ("rtsp://127.0.0.1:8554/a/b?channel=2", "127-0-0-1-8554-a-b-channel-2", None),
        ("rtsp://admin:secret@127.0.0.1/a", "127-0-0-1-a", None),
        ("http://127.0.0.1/a?password=secret", "127-0-0-1-a-password", None),
        ("gate=RTSP://admin:se@cret@127.0.0.1", "gate", "rtsp://admin:se%40cret@127.0.0.1"),
        ("a=rtsp://b:${PASSWORD}@127.0.0.1", "a", "rtsp://b:se%2Fcr%40t%23%2541@127.0.0.1"),
        ("rtsp://127.0.0.1/${PASSWORD}", "127-0-0-1", "rtsp://127.0.0.1/se%2Fcr%40t%23%2541"),
        ("a=rtsp://b:cr%E9me@127.0.0.1", "a", "rtsp://b:cr%E9me@127.0.0.1"),  # not UTF-8
        ("${GATE}", "GATE", ENVIRONMENT["GATE"]),
        ("-", "stdin", None),
    ],
)
def test_an_address_keeps_its_password_out_of_its_name_and_text(text, name, url):
    (address,) = parse_addresses([text], ENVIRONMENT)
    assert (address.name, address.url) == (name, url or text)
    assert "cr" not in repr(address)


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["gate.mp4"], "use fgbr batch"),
        (["file:///gate.mp4"], "expected an rtsp"),
        (["admin:secret@127.0.0.1/a"], "expected an rtsp"),
        (["rtsp://admin:se/cret@127.0.0.1"], "percent-encode"),
        (["rtsp://admin:secret/a"], "valid host"),
        (["rtsp://admin:${MISSING}@127.0.0.1"], "MISSING is not set"),
        (["..=rtsp://127.0.0.1"], "a name has"),
        (["clips=rtsp://127.0.0.1"], "a name has"),
        (["a=rtsp://b:secret@127.0.0.1", "b=rtsp://b:secret@127.0.0.1"], "given twice"),
        (["a=rtsp://127.0.0.1/1", "A=rtsp://127.0.0.1/2"], "two cameras"),
    ],
)
def test_an_invalid_address_is_rejected_without_showing_its_password(texts, message):
    with pytest.raises(FgbrError, match=message) as error:
        parse_addresses(texts, ENVIRONMENT)
    assert "cret" not in str(error.value)
