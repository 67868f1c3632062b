"""File format names, and the limits beyond which a file is refused."""

from dataclasses import dataclass

# The detection formats, each with its suffix. The first format of a suffix is its default.
FORMAT_SUFFIXES = {
    "json": ".json",
    "jsonl": ".jsonl",
    "csv": ".csv",
    "mot": ".txt",
    "mot-det": ".txt",
    "detrac": ".txt",
    "coco": ".json",
    "coco-dataset": ".json",
    "cvat": ".xml",
}
FORMATS = tuple(FORMAT_SUFFIXES)
READABLE_SUFFIXES = (".json", ".jsonl", ".csv", ".txt")  # CVAT XML is read as labels only
CLASSLESS_FORMATS = ("mot", "mot-det", "detrac")  # these store no class, time or metadata
SPLITS = ("train", "val", "test")  # of a YOLO data file
CHART_SUFFIXES = (".png", ".svg", ".pdf")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".asf", ".wmv", ".flv", ".3gp", ".ogv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".dav", ".264", ".h264", ".265", ".h265", ".hevc"),
)


@dataclass(frozen=True)
class FileLimits:
    """Each is well above real use: COCO's largest label file is 470 MB, CVAT nests 9 deep."""

    max_file_bytes: int = 2**30  # of a file that is loaded whole; streamed files have no limit
    max_line_length: int = 2**24  # characters, in a streamed file
    max_frame_number: int = 10_000_000  # in formats that omit empty frames; 4 days at 25 fps
    max_task_frames: int = 1_000_000  # in one CVAT task
    max_ignored_regions: int = 100  # in one UA-DETRAC sequence
    max_coordinate: float = 1e6  # pixels
    max_depth: int = 32  # of XML elements and YAML collections
    max_yaml_bytes: int = 2**20


LIMITS = FileLimits()
