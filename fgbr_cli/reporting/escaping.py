"""Makes a user's names safe to display."""

import re

_UNPRINTABLE_PATTERN = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufffe\uffff]")


def escape_unprintable(text: str) -> str:
    """Replace control characters, and the undecodable bytes of a file name, with their escapes."""
    if text.isprintable():
        return text
    return _UNPRINTABLE_PATTERN.sub(lambda match: ascii(match[0])[1:-1], text)
