"""Text and XML input within the file limits, and translation of parser errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NoReturn, TextIO
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.formats import LIMITS

_HEAD_LENGTH = 2**16  # characters
_CHUNK_BYTES = 2**20


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Turn parser errors into `FgbrError` for `path`. Parsers raise `ValueError(cause)`."""
    try:
        yield
    except OSError as error:
        raise FgbrError(error.strerror or str(error), path=error.filename or path) from error
    except UnicodeError as error:
        raise FgbrError("not UTF-8 text; save it as UTF-8", path=path) from error
    except RecursionError as error:
        raise FgbrError("nested too deeply", path=path) from error
    except KeyError as error:
        raise FgbrError(f"{error} is missing", path=path) from error
    except (ValueError, OverflowError) as error:
        raise FgbrError(str(error)[:300], path=path) from error


def open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig")


def check_size(path: Path, max_bytes: int = LIMITS.max_file_bytes) -> None:
    if path.stat().st_size > max_bytes:
        raise ValueError(f"larger than the limit of {max_bytes // 2**20} MiB")


def check_depth(depth: int) -> None:
    if depth > LIMITS.max_depth:
        raise ValueError(f"elements nest deeper than the limit of {LIMITS.max_depth}")


def read_text(path: Path, max_bytes: int = LIMITS.max_file_bytes) -> str:
    check_size(path, max_bytes)
    return path.read_text(encoding="utf-8-sig")


def read_head(path: Path) -> str:
    """Read enough of a file to identify its format."""
    with open_text(path) as stream:
        return stream.read(_HEAD_LENGTH).lstrip()


def read_tail(path: Path) -> str:
    """Read the last MiB of a file, which may start in the middle of a line."""
    with path.open("rb") as stream:
        stream.seek(max(0, path.stat().st_size - _CHUNK_BYTES))
        return stream.read().decode("utf-8-sig", errors="replace").rstrip()


def iter_lines(path: Path) -> Iterator[tuple[int, str]]:
    """Yield the 1-based number and the stripped text of each non-blank line."""
    max_length = LIMITS.max_line_length
    with open_text(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(max_length), ""), 1):
            if len(line) == max_length:
                raise ValueError(f"line {number} is over the limit of {max_length:,} characters")
            if line := line.strip():
                yield number, line


def iter_xml_elements(path: Path) -> Iterator[Element]:
    """Yield the root element without children, then each of its children, in constant memory.

    Entity declarations and deep nesting, which no label format needs, raise `ValueError`.
    """
    check_size(path)
    builder = TreeBuilder()
    open_elements: list[Element] = []
    finished_elements: list[Element] = []

    def handle_start(tag: str, attributes: dict[str, str]) -> None:
        check_depth(len(open_elements) + 1)
        if not open_elements:
            finished_elements.append(Element(tag, attributes))
        open_elements.append(builder.start(tag, attributes))

    def handle_end(tag: str) -> None:
        builder.end(tag)
        element = open_elements.pop()
        if len(open_elements) == 1:
            open_elements[0].remove(element)
            finished_elements.append(element)

    def reject_entity(*declaration: object) -> NoReturn:
        raise ValueError("XML entity declarations are not allowed")

    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = handle_start, handle_end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, reject_entity
    with path.open("rb") as stream:
        chunk = stream.read(_CHUNK_BYTES).lstrip()
        while True:
            try:
                parser.Parse(chunk, not chunk)
            except (expat.ExpatError, LookupError) as error:
                raise ValueError(f"not valid XML: {error}") from error
            yield from finished_elements
            finished_elements.clear()
            if not chunk:
                return
            chunk = stream.read(_CHUNK_BYTES)


def get_float_attributes(element: Element, *names: str) -> list[float]:
    return [float(element.attrib[name]) for name in names]
