"""`fgbr eval`"""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from fgbr_cli.cli import console, options
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.evaluation import DEFAULT_SPLIT, RULE_NAMES
from fgbr_cli.settings.formats import CHART_SUFFIXES, SPLITS
from fgbr_cli.storage.atomic import check_output, write_output

_DEFAULT_CONF = DetectionSettings().conf
_PERCENT, _FRACTION = ".1%", ".3f"
# For each section, the key, heading and format specification of each column.
_COLUMNS = {
    "boxes": (
        ("rules", "rules", ""),
        ("frames", "frames", ""),
        ("objects", "objects", ""),
        ("ap50", "AP50", _PERCENT),
        ("ap70", "AP70", _PERCENT),
        ("ap50_95", "AP50:95", _PERCENT),
        ("conf", "conf", "g"),
        ("precision", "precision", _PERCENT),
        ("recall", "recall", _PERCENT),
        ("false_positives_per_frame", "FP/frame", ".2f"),
        ("best_f1", "best F1", _PERCENT),
        ("best_conf", "at conf", ".3g"),
    ),
    "classes": (
        ("class", "class", ""),
        ("objects", "objects", ""),
        ("ap50", "AP50", _PERCENT),
        ("ap70", "AP70", _PERCENT),
    ),
    "tracks": (
        *((name.lower(), name, _PERCENT) for name in ("MOTA", "IDF1", "HOTA", "DetA", "AssA")),
        ("false_positives", "FP", ""),
        ("misses", "misses", ""),
        ("id_switches", "id switches", ""),
    ),
    "masks": (
        ("precision", "precision", _FRACTION),
        ("recall", "recall", _FRACTION),
        ("f_measure", "F", _FRACTION),
        ("specificity", "specificity", ".4f"),
        ("false_positive_rate", "FPR", ".4f"),
        ("false_negative_rate", "FNR", _FRACTION),
        ("wrong_share", "PWC", ".2%"),
    ),
}


@click.command("eval")
@click.argument(
    "paths", metavar="TRUTH RESULT [TRUTH RESULT ...]", type=options.PATH, nargs=-1, required=True
)
@options.output_option(
    "Also save the metrics as JSON; - prints that instead of tables.", required=False
)
@click.option("--plot", type=options.PATH, help="Save precision-recall curves: .png, .svg or .pdf.")
@click.option(
    "--conf",
    type=options.FiniteFloatRange(0, 1),
    metavar="SCORE",
    default=_DEFAULT_CONF,
    show_default=True,
    help="The score threshold for precision, recall and false positives per frame.",
)
@click.option(
    "--rules",
    type=click.Choice(RULE_NAMES, case_sensitive=False),
    help="Score boxes by these rules.  [default: those of the labels' format]",
)
@click.option(
    "--split",
    type=click.Choice(SPLITS, case_sensitive=False),
    default=DEFAULT_SPLIT,
    show_default=True,
    help="The images to take from a YOLO data.yaml.",
)
@click.option("--tracks/--no-tracks", default=True, help="Score track ids where both have them.")
@options.force
def command(
    paths: tuple[Path, ...],
    output: Path | None,
    plot: Path | None,
    conf: float,
    rules: str | None,
    split: str,
    tracks: bool,
    force: bool,
) -> None:
    """Score boxes, tracks or masks against labels.

    TRUTH is UA-DETRAC, MOTChallenge, CVAT, COCO, YOLO or `fgbr label` labels, and RESULT a
    detections file. Or both are masks, as lossless videos or directories of images. Or both are
    directories, whose recordings are paired by name.

    \b
    Example:
      fgbr detect MVI_40852/ --conf 0.01 -o detections.json
      fgbr eval MVI_40852.xml detections.json --plot curves.png
    """
    if len(paths) % 2:
        raise click.UsageError("give a RESULT after each TRUTH")
    if plot and plot.suffix.lower() not in CHART_SUFFIXES:
        raise click.BadParameter(f"use one of {', '.join(CHART_SUFFIXES)}", param_hint="--plot")
    prints_json = output == Path("-")
    json_path = None if prints_json else output
    if json_path and json_path.suffix.lower() != ".json":
        raise click.BadParameter("use .json, or - for standard output", param_hint="--output")
    for output_path in filter(None, (json_path, plot)):
        check_output(output_path, force=force, inputs=paths)
    from fgbr_cli.analysis.metrics.report import evaluate

    pairs = list(zip(paths[::2], paths[1::2], strict=True))
    report = evaluate(pairs, conf=conf, rules=rules, split=split, tracks=tracks)
    if plot and not report.curves:
        raise FgbrError("masks have no scores, and so no precision-recall curve", path=plot)
    for warning in report.warnings:
        console.print_warning(warning)
    if prints_json:
        click.echo(report.encode_json(), nl=False)
    else:
        _print_tables(report.sections)
    if json_path:
        with write_output(json_path, force=force, inputs=report.inputs) as temporary_path:
            temporary_path.write_bytes(report.encode_json())
    if plot:
        from fgbr_cli.analysis.metrics.plot import save_plot

        curves = [(console.escape_control_characters(name), each) for name, each in report.curves]
        with write_output(plot, force=force, inputs=report.inputs) as temporary_path:
            save_plot(temporary_path, curves)


def _print_tables(sections: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    # Unlimited width: a cell must never be wrapped or truncated.
    printer = Console(width=sys.maxsize, markup=False, emoji=False, highlight=False)
    for index, (name, rows) in enumerate(sections.items()):
        columns = [column for column in _COLUMNS[name] if any(column[0] in row for row in rows)]
        headings = (Column(heading, justify="right") for _, heading, _ in columns)
        table = Table(name.capitalize(), *headings, box=None, pad_edge=False)
        for row in rows:
            cells = (_format_cell(row.get(key), specification) for key, _, specification in columns)
            table.add_row(console.escape_control_characters(row["result"]), *cells)
        printer.line(int(index > 0))
        printer.print(table)


def _format_cell(value: Any, specification: str) -> str:
    from fgbr_cli.analysis.metrics.report import is_nan

    if value is None:
        return ""
    return "-" if is_nan(value) else format(value, specification).removesuffix("%")
