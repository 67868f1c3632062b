"""Recognizing stream URLs, and removing the credentials from them."""

import os
import re

from fgbr_cli.errors import FgbrError

REDACTED = "***"

# pathlib collapses the two slashes into one.
_SCHEME = re.compile(r"(?:rtsps?|rtmps?|https?|rtp|udp|tcp|srt):[/\\]|[a-z][a-z0-9+]+://", re.I)
# Up to the last @, since passwords are often typed without percent-encoding.
_USER_INFO = re.compile(r"(:[/\\]{1,2}).*@", re.S)
# Some cameras take credentials in the query or the path: /user=admin&password=secret&channel=1.
_SECRET_PARAMETER = re.compile(
    r"((?:pas|pwd|psw|pw|token|key|auth|secret|sig|credential)[a-z_-]*=|(?<=[?&;])p=)[^&]*", re.I
)


def is_url(text: str) -> bool:
    return _SCHEME.match(text) is not None


def redact_url(url: str) -> str:
    """Return `url` without its user name and password, and with secret parameters masked."""
    if any("@" in match[0] for match in _SECRET_PARAMETER.finditer(url)):
        return f"{url.partition(':')[0]}://{REDACTED}"  # either side of the @ may be a secret
    return _SECRET_PARAMETER.sub(rf"\1{REDACTED}", _USER_INFO.sub(r"\1", url))


def redact_message(message: str) -> str:
    """Apply `redact_url` to `message` from its first URL on, since a password may hold spaces."""
    match = _SCHEME.search(message)
    return message[: match.start()] + redact_url(message[match.start() :]) if match else message


def reject_url(path: str | os.PathLike[str]) -> None:
    """Raise `FgbrError` if `path` is a URL, or NAME=URL. The message has no credentials."""
    text = os.fspath(path)
    if (is_url(text) or is_url(text.partition("=")[2])) and not os.path.lexists(text):
        raise FgbrError(
            "is a URL, not a file; use `fgbr watch` for live streams", path=redact_message(text)
        )
