"""HTML pages from the Jinja2 templates in `templates/`, with every value escaped."""

import os
from base64 import b64encode
from functools import cache
from typing import TextIO
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from fgbr_cli.reporting.escaping import escape_unprintable
from fgbr_cli.timestamps.clock import format_offset


def write_page(stream: TextIO, template_name: str, **context: object) -> None:
    """Render `templates/<template_name>` with the variables in `context`.

    Templates have the filters `thousands`, `quantity(noun)`, `offset(digits)`, `file_url` and
    `data_uri(media_type)`.
    """
    stream.writelines(_create_environment().get_template(template_name).generate(context))


def format_quantity(count: int, noun: str) -> str:
    """Format `count` with the singular or plural of a regular English `noun`: "2 matches"."""
    suffix = "" if count == 1 else "es" if noun.endswith(("s", "ch")) else "s"
    return f"{count:,} {noun}{suffix}"


def encode_data_uri(data: bytes, media_type: str = "image/jpeg") -> str:
    return f"data:{media_type};base64,{b64encode(data).decode()}"


@cache
def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("fgbr_cli.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        finalize=_finalize_value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters.update(
        thousands="{:,}".format,
        quantity=format_quantity,
        offset=format_offset,
        file_url=lambda name: quote(os.fsencode(name)),
        data_uri=encode_data_uri,
    )
    return environment


def _finalize_value(value: object) -> object:
    if isinstance(value, str) and not isinstance(value, Markup):
        return escape_unprintable(value)
    return value
