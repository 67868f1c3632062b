"""Time `fgbr batch` against a shell loop and against one joined file, and watch its memory.

python benchmarks/batch.py DIR [--tiny 5000] [-- OPTIONS OF fgbr detect]

The videos in DIR must be alike enough for ffmpeg to join them without encoding.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from fgbr_cli.settings.formats import VIDEO_SUFFIXES

FGBR = sys.executable, "-m", "fgbr_cli"
FFMPEG = "ffmpeg", "-v", "error"


def time_commands(*commands: list) -> tuple[float, float]:
    """Wall and CPU seconds of the commands, run in turn."""
    before, start_time = psutil.Process().cpu_times(), time.perf_counter()
    for command in commands:
        subprocess.run(command, check=True)
    after = psutil.Process().cpu_times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return time.perf_counter() - start_time, cpu


def measure_speed(
    directory: Path, videos: list[Path], work_directory: Path, options: list[str]
) -> None:
    joined, listing = work_directory / "joined.mkv", work_directory / "list.txt"
    for index, video in enumerate(videos):
        (work_directory / str(index)).symlink_to(video.resolve())
    listing.write_text("".join(f"file {index}\n" for index in range(len(videos))))
    subprocess.run([*FFMPEG, "-f", "concat", "-i", listing, "-c", "copy", joined], check=True)

    def build_detect_command(video: Path) -> list:
        return [
            *FGBR,
            "detect",
            video,
            "-o",
            work_directory / "one.json",
            "--force",
            "-q",
            *options,
        ]

    batch = [*FGBR, "batch", directory, "-o", work_directory / "out", "--force", "-q", *options]
    time_commands(build_detect_command(videos[0]))  # fills the caches
    runs = {
        "batch": time_commands(batch),
        "batch, nothing to do": time_commands(
            [argument for argument in batch if argument != "--force"]
        ),
        "shell loop": time_commands(*map(build_detect_command, videos)),
        "one joined file": time_commands(build_detect_command(joined)),
    }
    for name, (wall, cpu) in runs.items():
        print(f"{name:22}{wall:7.1f} s {cpu:7.1f} s of CPU {wall / runs['batch'][0]:6.2f}x batch")


def measure_memory(video: Path, count: int, work_directory: Path, options: list[str]) -> None:
    tiny, directory, out = (
        work_directory / "tiny.mp4",
        work_directory / "tiny",
        work_directory / "tiny-out",
    )
    subprocess.run([*FFMPEG, "-i", video, "-frames:v", "3", "-s", "96x64", tiny], check=True)
    directory.mkdir()
    for index in range(count):
        shutil.copy(tiny, directory / f"{index:06}.mp4")
    start_time, samples = time.perf_counter(), []
    run = psutil.Popen([*FGBR, "batch", directory, "-o", out, "-q", *options])
    while run.poll() is None:
        try:
            sizes = [each.memory_info().rss >> 20 for each in (run, *run.children())]
            samples.append((sum(1 for _ in out.glob("*.json")), sizes))
        except psutil.NoSuchProcess:
            pass
        time.sleep(0.5)
    print(
        f"{count} tiny files in {time.perf_counter() - start_time:.1f} s, status {run.returncode}"
    )
    for fraction in (0.1, 0.5, 0.9):
        done, sizes = min(samples, key=lambda sample: abs(sample[0] - fraction * count))
        print(f"after {done:6} files: {sizes[0]} MB, and workers of {sizes[1:]} MB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--tiny", type=int, help="measure memory over this many files instead")
    parser.add_argument("options", nargs="*")
    arguments = parser.parse_intermixed_args()
    videos = sorted(p for p in arguments.directory.rglob("*") if p.suffix.lower() in VIDEO_SUFFIXES)
    with tempfile.TemporaryDirectory() as temporary:
        if arguments.tiny:
            measure_memory(videos[0], arguments.tiny, Path(temporary), arguments.options)
        else:
            measure_speed(arguments.directory, videos, Path(temporary), arguments.options)
