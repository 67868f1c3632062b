"""Reads and writes detection files in any format."""

from pathlib import Path
from typing import BinaryIO

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats import coco, csv_file, cvat, detrac, json_file, mot
from fgbr_cli.formats.detection_file import DetectionFile, Writer
from fgbr_cli.formats.text import read_head, read_tail, translate_read_errors
from fgbr_cli.settings.formats import FORMAT_SUFFIXES, FORMATS, READABLE_SUFFIXES
from fgbr_cli.structures import Source


def select_format(path: Path | str, name: str | None = None) -> str:
    """Return the format to write: `name` if given, "jsonl" for "-", else that of the suffix."""
    if name or str(path) == "-":
        return name or "jsonl"
    for format_name, suffix in FORMAT_SUFFIXES.items():
        if suffix == Path(path).suffix.lower():
            return format_name
    suffixes = ", ".join(dict.fromkeys(FORMAT_SUFFIXES.values()))
    raise FgbrError(
        f"use one of the suffixes {suffixes}, or name the format", path=path, parameter="format"
    )


def is_detection_file(path: Path | str) -> bool:
    """Whether `path` is named like a detection file, rather than a video or a directory."""
    return Path(path).suffix.lower() in READABLE_SUFFIXES and not Path(path).is_dir()


def open_writer(stream: BinaryIO, name: str, source: Source) -> Writer:
    """Start a detection file. Call `write(result)` for every frame, then `close(summary)`.

    Args:
        stream: A binary stream, which need not be seekable.
        name: The format, one of `settings.formats.FORMATS`.
        source: The recording, with the provenance of its detections.
    """
    match name:
        case "json":
            return json_file.JsonWriter(stream, source)
        case "jsonl":
            return json_file.JsonLinesWriter(stream, source)
        case "csv":
            return csv_file.CsvWriter(stream, source)
        case "mot" | "mot-det":
            return mot.MotWriter(stream, tracks=name == "mot")
        case "detrac":
            return detrac.DetracWriter(stream)
        case "coco":
            return coco.CocoResultsWriter(stream, source)
        case "coco-dataset":
            return coco.CocoDatasetWriter(stream, source)
        case "cvat":
            return cvat.CvatWriter(stream, source)
    raise FgbrError(f"{name!r} is not a format; use one of {', '.join(FORMATS)}")


def read_detections(path: Path | str, *, fps: float | None = None) -> DetectionFile:
    """Open saved detections. Iterating over the result yields a `FrameResult` per frame.

    Args:
        path: A file in any format but CVAT XML, which `read_labels` reads.
        fps: The frame rate, required for files that store no times (MOT, UA-DETRAC, and COCO
            results from other tools).
    """
    path = Path(path)
    with translate_read_errors(path):
        head = read_head(path)
        match path.suffix.lower():
            case ".json" if head.startswith("["):
                return coco.read_results(path, fps)
            case ".json" if json_file.is_json_lines(head):
                return json_file.read_json_lines(path)
            case ".json" if '"annotations":' in head[:100] and '"fgbr":' in read_tail(path):
                return coco.read_dataset_results(path)
            case ".json":
                return json_file.read_json(path)
            case ".jsonl":
                return json_file.read_json_lines(path)
            case ".csv" if not head[:1].isdigit():
                return csv_file.read_csv(path)
            case ".csv" | ".txt":
                return mot.read_results(path, fps)
        raise ValueError(f"not a detections file; those end in {', '.join(READABLE_SUFFIXES)}")
