"""Defaults and limits for reading and writing video."""

from dataclasses import dataclass
from pathlib import Path

MP4_SUFFIXES = (".mp4", ".m4v", ".mov")
IMAGE_OUTPUT_SUFFIXES = (".png", ".jpg", ".jpeg")
STDIN_PATH = Path("-")
ROTATIONS = (0, 90, 180, 270)  # degrees clockwise
MAX_FRAME_PIXELS = 8192 * 8192  # stored or displayed; twice 8K


@dataclass(frozen=True)
class ReadingSettings:
    default_fps: float = 25.0  # for inputs that state no timing
    prefetch_bytes: int = 48 * 2**20  # decoded frames queued for the consumer
    max_batch_size: int = 16  # frames passed between threads at a time
    max_seek_buffer_bytes: int = 64 * 2**20  # packets since the last keyframe, while seeking
    clock_reset_seconds: float = 0.5  # a smaller backward step of timestamps is jitter
    min_truncation_seconds: float = 0.3  # missing from the declared duration of a truncated file
    max_overhead_bytes: int = 2048  # between two packets; more than any container adds
    max_demux_failures: int = 1000  # consecutive, before the rest of the input is abandoned


@dataclass(frozen=True)
class EncodingSettings:
    preset: str = "veryfast"  # x264's trade-off between speed and size
    crf: int = 23  # x264's quality; lower is better and larger
    max_bit_rate_ratio: float = 1.25  # relative to the source's bit rate
    min_bits_per_pixel: float = 0.03  # keeps labels legible
    keyframe_interval_seconds: float = 10.0
    max_pause_seconds: float = 3600.0  # between two frames; MP4 cannot represent much more
    max_queue_bytes: int = 32 * 2**20  # frames queued for the encoder


READING = ReadingSettings()
ENCODING = EncodingSettings()
