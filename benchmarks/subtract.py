"""Time `fgbr subtract --mask` against OpenCV's MOG2, and its two videos against ffmpeg.

    python benchmarks/subtract.py VIDEO... [--runs 3]

MOG2 runs as its own process with fgbr's reader and mask writer. Its shadows are dropped, and its
clean-up is a 5 px median and a closing, which is less work than fgbr's.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.writer import VideoWriter, build_x264_options


def run_mog2(path: Path, output: Path) -> None:
    subtractor, square = cv2.createBackgroundSubtractorMOG2(), np.ones((5, 5), np.uint8)
    with (
        VideoReader(path) as video,
        VideoWriter(output, video.source.size, video, lossless=True) as writer,
    ):
        for frame in video:
            mask = cv2.threshold(subtractor.apply(frame.picture.rgb()), 254, 255, 0)[1]
            mask = cv2.morphologyEx(cv2.medianBlur(mask, 5), cv2.MORPH_CLOSE, square)
            writer.write(mask, frame.time)


def time_process(command: list[object]) -> tuple[float, float]:
    """Wall time and CPU time."""

    def read_clocks() -> np.ndarray:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), usage.ru_utime + usage.ru_stime])

    before = read_clocks()
    subprocess.run([sys.executable, *map(str, command)], check=True)
    return tuple(read_clocks() - before)


def compare_processes(path: Path, runs: int) -> None:
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "mask.mkv")
        fgbr_command = ["-m", "fgbr_cli", "subtract", path, "--mask", output, "--force", "--quiet"]
        mog2_command = [__file__, path, "--mog2", output]
        time_process([*fgbr_command, "--end", 3])  # compiles the kernels
        times = [(time_process(fgbr_command), time_process(mog2_command)) for _ in range(runs)]
    for clock, (fgbr, peer) in zip(("wall", "CPU"), np.median(times, axis=0).T, strict=True):
        print(f"  process, {clock:4}  fgbr {fgbr:6.2f} s   MOG2 {peer:6.2f} s   {peer / fgbr:.1f}x")


def compare_videos(path: Path) -> None:
    """Time the foreground and background videos against ffmpeg encoding those two again."""
    with tempfile.TemporaryDirectory() as directory:
        outputs = [Path(directory, f"{name}.mp4") for name in ("foreground", "background")]
        arguments = ["--foreground", outputs[0], "--background", outputs[1], "--quiet"]
        fgbr_seconds, _ = time_process(["-m", "fgbr_cli", "subtract", path, *arguments])
        with VideoReader(path) as video:
            options = build_x264_options(video.source.size, video.source.fps or 25, video)
        command = ["ffmpeg", "-v", "error", "-i", outputs[0], "-i", outputs[1]]
        for index in range(2):
            command += ["-map", f"{index}:v", "-c:v", "libx264"]
            command += [word for name, value in options.items() for word in (f"-{name}", value)]
            command.append(Path(directory, f"{index}.mp4"))
        start = time.perf_counter()
        subprocess.run(command, check=True)
        ffmpeg_seconds = time.perf_counter() - start
    ratio = fgbr_seconds / ffmpeg_seconds
    times = f"fgbr {fgbr_seconds:6.2f} s   ffmpeg {ffmpeg_seconds:6.2f} s"
    print(f"  two videos     {times}   {ratio:.1f}x as long")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--runs", type=int, default=3, help="of each, in turn; the median counts")
    parser.add_argument("--mog2", type=Path, metavar="MASK.mkv", help="only write MOG2's masks")
    arguments = parser.parse_args()
    if arguments.mog2:
        run_mog2(arguments.videos[0], arguments.mog2)
        return
    for path in arguments.videos:
        with VideoReader(path) as video:
            print(
                f"{path}: {video.source.width}x{video.source.height}, {video.duration or 0:.0f} s"
            )
        compare_processes(path, arguments.runs)
        compare_videos(path)


if __name__ == "__main__":
    main()
