"""Settings, limits and output names of a batch."""

from dataclasses import dataclass

# Never opened. A file with any other suffix is tried, since recorders make up their own.
NON_VIDEO_SUFFIXES = (
    *(".txt", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".toml", ".yaml", ".yml", ".ini", ".cfg"),
    *(".log", ".md", ".html", ".htm", ".pdf", ".doc", ".docx", ".xls", ".xlsx", ".db", ".idx"),
    *(".zip", ".gz", ".7z", ".rar", ".tar", ".exe", ".dll", ".py", ".sh", ".fgbr", ".thm"),
    *(".srt", ".smi", ".m3u", ".m3u8", ".wav", ".mp3", ".m4a", ".aac"),
)
# The suffix after a recording's name, for each format that can be saved beside the JSON file.
EXPORT_SUFFIXES = {
    "jsonl": ".jsonl",
    "csv": ".csv",
    "mot": ".txt",
    "mot-det": ".det.txt",
    "detrac": "_Det_fgbr.txt",
    "coco": ".coco.json",
}
DETECTIONS_SUFFIX, OVERLAY_SUFFIX = ".json", ".overlay.mp4"
MANIFEST_NAME, SUMMARY_NAME = "manifest.jsonl", "summary.html"
COUNTS_NAME, MOVEMENTS_NAME, EVENTS_NAME = "counts.csv", "movements.csv", "events.csv"
CLIPS_DIRECTORY_NAME = "clips"
STORE_DIRECTORY_NAME = ".fgbr-batch"
WATCH_DIRECTORY_NAME = ".fgbr-watch"  # its counterpart among the results of live cameras


@dataclass(frozen=True)
class BatchSettings:
    jobs: int | None = None  # recordings at a time; None suits the cores, memory and GPUs
    scheduler: str | None = None  # the address of a dask.distributed scheduler
    carry_over: bool = False  # consecutive files of one camera share background and tracks
    export_format: str | None = None  # a key of EXPORT_SUFFIXES
    render: bool = False
    clips: bool = False
    fps: float | None = None
    rotate: int = 0  # degrees clockwise
    timeout: float = 120.0  # seconds without progress after which a worker is stopped
    checkpoint_interval: float = 60.0  # seconds of video
    force: bool = False


@dataclass(frozen=True)
class BatchLimits:
    worker_memory_bytes: int = 2**30
    max_attempts: int = 2  # at a file whose worker dies, since something else may have killed it
    heartbeat_seconds: float = 0.25
    warm_up_seconds: float = 60.0  # for loading and compiling the networks, before a timeout runs
    connect_timeout_seconds: float = 15.0  # for a scheduler
    max_name_bytes: int = 230  # file systems allow 255, and the suffixes need the rest
    activity_slot_seconds: float = 10.0  # stored in completion records, so it cannot change
    max_chart_bars: int = 144
    max_table_rows: int = 500  # in the summary; the manifest has them all
    max_charts: int = 100


BATCH_LIMITS = BatchLimits()
