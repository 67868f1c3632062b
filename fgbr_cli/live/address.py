"""Camera addresses as users write them: [NAME=]URL, with ${VARIABLE} for secrets."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, unquote_to_bytes, urlsplit

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.batch import CLIPS_DIRECTORY_NAME
from fgbr_cli.settings.live import MAX_CAMERA_COUNT
from fgbr_cli.video.urls import REDACTED, redact_url

STDIN_URL = "-"

_SCHEMES = ("rtsp", "rtsps", "http", "https")
_MAX_NAME_LENGTH = 60
_NAME_PREFIX = re.compile(r"([^=:/$]*)=")
_VALID_NAME = re.compile(rf"[^\W_][\w-]{{0,{_MAX_NAME_LENGTH - 1}}}")
_VARIABLE = re.compile(r"\$\{(\w+)\}")


@dataclass(frozen=True)
class CameraAddress:
    name: str  # safe as a file name
    display_url: str  # without credentials
    url: str = field(repr=False)  # with credentials: never print or save it
    variable_names: tuple[str, ...] = ()  # of the environment variables in `url`


def parse_addresses(texts: Sequence[str], environment: Mapping[str, str]) -> list[CameraAddress]:
    """Parse each of `texts`, and check that the cameras and their names are distinct."""
    if len(texts) > MAX_CAMERA_COUNT:
        raise FgbrError(f"{len(texts)} cameras exceed the limit of {MAX_CAMERA_COUNT}")
    addresses = [_parse_address(text, index, environment) for index, text in enumerate(texts, 1)]
    for index, address in enumerate(addresses):
        for earlier in addresses[:index]:
            if earlier.url == address.url:
                raise FgbrError("is given twice", path=address.display_url)
            if earlier.name.casefold() == address.name.casefold():
                raise FgbrError(f"two cameras are named {address.name}; name each as NAME=URL")
    return addresses


def _parse_address(text: str, number: int, environment: Mapping[str, str]) -> CameraAddress:
    """Errors identify the camera by `number`, since malformed text cannot be redacted safely."""
    prefix = _NAME_PREFIX.match(text)
    name, template = (prefix[1], text[prefix.end() :]) if prefix else (None, text)
    if name is not None and (
        not _VALID_NAME.fullmatch(name) or name.casefold() == CLIPS_DIRECTORY_NAME
    ):
        raise FgbrError(
            f"camera {number}: a name has up to {_MAX_NAME_LENGTH} letters, digits, - and _, "
            f"and is not {CLIPS_DIRECTORY_NAME!r}"
        )
    if template == STDIN_URL:
        return CameraAddress(name or "stdin", STDIN_URL, STDIN_URL)
    variable_names = tuple(_VARIABLE.findall(template))
    if missing_names := [each for each in variable_names if each not in environment]:
        raise FgbrError(f"camera {number}: the environment variable {missing_names[0]} is not set")
    if whole_match := _VARIABLE.fullmatch(template):
        url, masked_url = environment[whole_match[1]].strip(), None  # its path may be a token
    else:
        url = _VARIABLE.sub(lambda match: quote(os.fsencode(environment[match[1]]), ""), template)
        masked_url = _VARIABLE.sub(REDACTED, template)
    scheme, _, remainder = url.partition("://")
    if scheme.lower() not in _SCHEMES:
        raise FgbrError(
            f"camera {number}: expected an rtsp:// or http:// URL, or - for standard input; "
            "for files, use fgbr batch"
        )
    authority, *_ = re.split("[/?#]", remainder, maxsplit=1)
    path = remainder[len(authority) :]
    if "@" in path:  # connecting could send part of a password to the wrong host
        raise FgbrError(
            f"camera {number}: the URL has an @ after a /, ? or #; "
            "percent-encode those characters, or give the password as ${VARIABLE}"
        )
    user_info, separator, host = authority.rpartition("@")
    user_info = quote(unquote_to_bytes(os.fsencode(user_info)), safe=":")
    url = f"{scheme.lower()}://{user_info}{separator}{host}{path}"
    try:
        parts = urlsplit(url)
        is_valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise FgbrError(f"camera {number}: the URL has no valid host and port")
    display_url = redact_url(masked_url) if masked_url else template
    return CameraAddress(name or _derive_name(display_url), display_url, url, variable_names)


def _derive_name(display_url: str) -> str:
    """Join the words of the host, port and path, or of a variable's name.

    Both ends of a long URL are kept.
    """
    name = "-".join(re.findall("[A-Za-z0-9]+", display_url.split("://", 1)[-1])) or "camera"
    half = _MAX_NAME_LENGTH // 2
    return name if len(name) <= _MAX_NAME_LENGTH else name[:half] + name[-half:]
