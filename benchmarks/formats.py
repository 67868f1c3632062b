"""CPU time and peak memory of reading saved detections, and of scoring tracks.

    python benchmarks/formats.py [FRAME_COUNT]

Half of the synthetic frames are empty, and the others have ten boxes.
"""

import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fgbr_cli.analysis.metrics.rules import build_comparison
from fgbr_cli.analysis.metrics.tracks import score_tracks
from fgbr_cli.formats.detections import open_writer, read_detections, select_format
from fgbr_cli.structures import Detections, FrameResult, LabelledFrame, Labels, Source, Summary


def measure_cost(function: Callable[[], object]) -> tuple[float, float]:
    """Return the CPU seconds of one call, and the peak MB of another."""
    start = time.process_time()
    function()
    seconds = time.process_time() - start
    tracemalloc.start()
    function()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak_bytes / 1e6


def measure_reading(path: Path, frame_count: int) -> None:
    rng = np.random.default_rng(0)
    boxes = np.sort(rng.uniform(0, 900, (10, 2, 2)), axis=1)
    busy = Detections.create(boxes, rng.random(10), 3, np.arange(1, 11), True, (5, 0))
    with path.open("wb") as stream:
        writer = open_writer(stream, select_format(path), Source("gate.mp4", 960, 540, fps=25))
        for index in range(frame_count):
            writer.write(FrameResult(index + 1, index / 25, busy[: 10 * (index // 100 % 2)]))
        writer.close(Summary(frame_count))
    seconds, peak = measure_cost(lambda: sum(1 for _ in read_detections(path, fps=25)))
    size = path.stat().st_size / 1e6
    print(
        f"{path.suffix:7}{size:6.1f} MB {frame_count / seconds:9,.0f} frames/s {peak:5.1f} MB peak"
    )


def measure_track_scoring(track_count: int) -> None:
    """Twenty overlapping objects per frame; each track lasts ten frames."""
    boxes, offsets = [[8 * n, 0, 8 * n + 30, 60] for n in range(20)], np.arange(20)

    def create_frame(index: int) -> Detections:
        return Detections.create(boxes, tracks=1 + offsets + 20 * ((index + offsets) // 10))

    indices = range(track_count // 2)
    empty = np.zeros((0, 4))
    labels = Labels(Path(), {n + 1: LabelledFrame(create_frame(n), empty) for n in indices})
    comparison = build_comparison(
        labels, (FrameResult(n + 1, 0, create_frame(n + 3)) for n in indices)
    )
    seconds, peak = measure_cost(lambda: score_tracks(comparison))
    print(f"{track_count:7,} tracks {seconds:6.2f} s {peak:6.1f} MB peak")


if __name__ == "__main__":
    import scipy.optimize
    import scipy.sparse.csgraph  # noqa: F401  (so that no measurement includes the import)

    with tempfile.TemporaryDirectory() as directory:
        for name in ("a.json", "a.jsonl", "a.csv", "a.txt"):
            measure_reading(Path(directory, name), int(sys.argv[1]) if sys.argv[1:] else 90_000)
    for count in (400, 9_600, 48_000):
        measure_track_scoring(count)
