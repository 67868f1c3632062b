"""The outputs of `fgbr detect`, `propose` and `convert`: their options, checks and writers."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from fgbr_cli.cli import console, options
from fgbr_cli.settings.formats import FORMAT_SUFFIXES, FORMATS
from fgbr_cli.storage.atomic import PartialOutputInterrupt, check_output, write_output

if TYPE_CHECKING:
    from fgbr_cli.formats.detection_file import Writer
    from fgbr_cli.structures import FrameResult, Source, Summary

STDOUT = Path("-")

output_options = options.combine_options(
    click.option(
        "-o",
        "--output",
        "output_paths",
        type=options.PATH,
        multiple=True,
        required=True,
        help="Where to save: .json, .jsonl, .csv, .txt (MOT) or .xml (CVAT); - streams JSON "
        "Lines. Repeat it for several files.",
    ),
    click.option(
        "--format",
        "format_names",
        type=click.Choice(FORMATS, case_sensitive=False),
        multiple=True,
        help="Write this format, whatever the suffix. With several outputs, give one for each, "
        "or it applies to those with its suffix.",
    ),
)


@dataclass(frozen=True)
class Output:
    path: Path
    format: str


class OutputSet:
    """Writes the same detections to each of several outputs.

    The constructor checks the outputs, so that a mistake is reported before any work is done.

    Args:
        paths: The values of --output.
        format_names: The values of --format.
        inputs: Paths that no output may replace. The first names a UA-DETRAC result.
        force: Whether existing files may be replaced.
        tracked: Whether the detections have track ids. If not, "mot" means "mot-det".
    """

    def __init__(
        self,
        paths: Sequence[Path],
        format_names: Sequence[str],
        inputs: Sequence[Path | None],
        *,
        force: bool,
        tracked: bool = True,
    ) -> None:
        from fgbr_cli.formats.detections import select_format

        self._inputs, self._force = inputs, force
        self.outputs: list[Output] = []
        self._writers: list[tuple[Writer, BinaryIO]] = []
        self._is_interrupted = False
        for path, name in zip(paths, _assign_formats(paths, format_names), strict=True):
            name = select_format(path, name)
            if name == "detrac" and path.is_dir() and inputs[0]:
                path /= f"{inputs[0].absolute().stem}_Det_fgbr.txt"
            if any(path.resolve() == output.path.resolve() for output in self.outputs):
                raise click.BadParameter(f"{path} is given twice", param_hint="--output")
            if path != STDOUT:
                check_output(path, force=force, inputs=inputs)
                if path.is_dir():
                    raise click.BadParameter(f"{path} is a directory", param_hint="--output")
            self.outputs.append(Output(path, "mot-det" if name == "mot" and not tracked else name))

    @contextmanager
    def open(self, source: "Source") -> Iterator[None]:
        """Start every output. They appear when the block ends, which must follow `close`."""
        from fgbr_cli.formats.detections import open_writer

        with ExitStack() as stack:
            for output in self.outputs:
                stream = stack.enter_context(self._open_stream(output))
                self._writers.append((open_writer(stream, output.format, source), stream))
            yield

    def write(self, result: "FrameResult") -> None:
        for writer, _ in self._writers:
            writer.write(result)

    def close(self, summary: "Summary", *, interrupted: bool = False) -> None:
        """Finish every output.

        If `interrupted`, no existing file is replaced: a new JSON or JSON Lines file keeps its
        name, and any other output becomes NAME.incomplete.SUFFIX.
        """
        self._is_interrupted = interrupted
        for writer, stream in self._writers:
            writer.close(summary)
            stream.flush()  # before the first rename, so that a full disk replaces no output

    @contextmanager
    def _open_stream(self, output: Output) -> Iterator[BinaryIO]:
        if output.path == STDOUT:
            yield sys.stdout.buffer
            return
        try:
            with write_output(output.path, force=self._force, inputs=self._inputs) as path:
                with path.open("wb") as stream:
                    yield stream
                is_new_json = output.format in ("json", "jsonl") and not output.path.exists()
                if self._is_interrupted and not is_new_json:
                    raise PartialOutputInterrupt
        except PartialOutputInterrupt as interrupt:
            console.print_message(f"{output.path}: the partial result is in {interrupt.saved_path}")
            return
        if not output.path.stat().st_size:
            console.print_warning(
                f"{output.path}: is empty, because there is no box that {output.format} stores"
            )


def _assign_formats(paths: Sequence[Path], format_names: Sequence[str]) -> list[str | None]:
    """Return the explicit format of each path: by position if the counts agree, else by suffix."""
    if len(format_names) == len(paths):
        return list(format_names)
    suffixes = [path.suffix.lower() for path in paths]
    name_by_suffix = {FORMAT_SUFFIXES[name]: name for name in format_names}
    if len(name_by_suffix) < len(format_names) or not name_by_suffix.keys() <= set(suffixes):
        raise click.UsageError("give one --format for each --output, in the same order")
    return [name_by_suffix.get(suffix) for suffix in suffixes]
