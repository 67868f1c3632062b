"""Distinguishes the thumbnails and clips that fgbr wrote from other files in their directory."""

import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

EVENT_PAGE_NAME = "index.html"
EVENT_PAGE_SIGNATURE = '<meta name="generator" content="fgbr events">'
_MEDIA_NAME_PATTERN = re.compile(r"\d+_[\w-]+\.(?:jpg|mp4)")


def list_event_media(page: Path) -> set[str]:
    """Return the file names that the events page at `page` links to; none for any other file."""
    text = ""
    with suppress(OSError):
        text = page.read_text("utf-8", "replace") if page.is_file() else ""
    links = re.findall(r'(?:src|href)="([^"]+)"', text) if EVENT_PAGE_SIGNATURE in text else []
    return set(filter(_MEDIA_NAME_PATTERN.fullmatch, map(unquote, links)))
