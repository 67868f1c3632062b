"""Live counts against those of the same video as files, with event latency, CPU time and memory.

    python benchmarks/watch.py --cameras 8 --seconds 120 VIDEO...     capacity and counts
    python benchmarks/watch.py --cameras 2 --seconds 3600 --no-files VIDEO...     memory

Each video is scaled to 720p H.264, looped to the length, and served in real time by FFmpeg on
loopback. Cameras take the videos in turn. Latency is from an event's start time to its arrival at
the --on-event program, and leaves out the first `STARTUP_SECONDS`. Linux only.
"""

import argparse
import csv
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import datetime
from pathlib import Path

import numpy as np

STARTUP_SECONDS = 15
FGBR = (sys.executable, "-m", "fgbr_cli")
FFMPEG = ("ffmpeg", "-v", "fatal", "-nostdin")
LINES = ("--line", "across:0,0.6,1,0.6", "--line", "along:0.5,0,0.5,1")


def prepare_video(source: Path, target: Path, seconds: float) -> None:
    clip = target.with_suffix(".mkv")
    encoding = ["-an", "-vf", "scale=1280:720", "-preset", "veryfast", "-g", "50", "-bf", "0"]
    encoding += ["-maxrate", "2M", "-bufsize", "4M"]
    subprocess.run([*FFMPEG, "-i", source, "-t", str(seconds), *encoding, clip], check=True)
    loop = ["-stream_loop", "-1", "-i", str(clip), "-t", str(seconds), "-c", "copy"]
    subprocess.run([*FFMPEG, *loop, target], check=True)


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def read_usage(process_id: int) -> tuple[float, float]:
    """Return a process's CPU seconds and resident megabytes."""
    fields = Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()
    cpu_seconds = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return cpu_seconds, int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def read_latencies(lines: Iterable[str], latencies: list[float]) -> None:
    min_start = time.time() + STARTUP_SECONDS
    for line in lines:
        if line.startswith("{"):
            start = datetime.fromisoformat(json.loads(line)["start"]).timestamp()
            latencies += [time.time() - start] * (start > min_start)
        elif "could not keep up" in line:
            print(line, end="")


def watch_videos(videos: list[Path], directory: Path) -> None:
    urls = [f"http://127.0.0.1:{find_free_port()}/" for _ in videos]
    latencies: list[float] = []
    usage = []
    with ExitStack() as stack:
        servers = []
        for video, url in zip(videos, urls, strict=True):
            output = ["-c", "copy", "-f", "mpegts", "-flush_packets", "1", "-listen", "1", url]
            servers.append(subprocess.Popen([*FFMPEG, "-re", "-i", video, *output]))
            stack.callback(servers[-1].kill)
        cameras = [f"camera{index}={url}" for index, url in enumerate(urls)]
        command = [*FGBR, "watch", *cameras, *LINES, "-o", str(directory), "--on-event", "cat"]
        process = stack.enter_context(subprocess.Popen(command, stderr=subprocess.PIPE, text=True))
        thread = threading.Thread(target=read_latencies, args=(process.stderr, latencies))
        thread.start()
        stack.callback(thread.join)
        stack.callback(process.terminate)
        while process.poll() is None and any(server.poll() is None for server in servers):
            usage.append(read_usage(process.pid))
            time.sleep(1)
    cpu_seconds, megabytes = np.array(usage[min(STARTUP_SECONDS, len(usage) // 2) :]).T
    print(f"CPU: {np.diff(cpu_seconds).mean():.2f} cores for {len(videos)} cameras")
    quarters = (f"{np.median(part):.0f}" for part in np.array_split(megabytes, 4))
    print(f"Resident MB, median of each quarter: {', '.join(quarters)}")
    if latencies:
        median, high = np.percentile(latencies, (50, 95))
        fraction = np.mean(np.array(latencies) <= 2)
        print(f"Latency of {len(latencies)} events: median {median:.2f} s, ", end="")
        print(f"95th percentile {high:.2f} s, {fraction:.0%} within 2 s")
    entries = map(json.loads, (directory / "manifest.jsonl").read_text().splitlines())
    print(f"Frames analyzed: {sum(entry['frames'] for entry in entries)}")


def sum_counts(path: Path, camera: str | None = None) -> int:
    with path.open(newline="") as stream:
        rows = csv.DictReader(stream)
        return sum(int(row["count"]) for row in rows if camera in (None, row["camera"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--cameras", type=int, default=8)
    parser.add_argument("--seconds", type=float, default=120)
    parser.add_argument("--no-files", action="store_true", help="skip the counts of the files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        sources = arguments.videos[: arguments.cameras]
        files = [Path(name, f"video{index}.ts") for index in range(len(sources))]
        for source, file in zip(sources, files, strict=True):
            prepare_video(source, file, arguments.seconds)
        videos = [files[index % len(files)] for index in range(arguments.cameras)]
        watch_videos(videos, directory := Path(name, "results"))
        if arguments.no_files:
            return
        for file in files:
            output = file.with_suffix(".csv")
            subprocess.run([*FGBR, "count", file, *LINES, "-q", "-o", output], check=True)
        live = [sum_counts(directory / "counts.csv", f"camera{n}") for n in range(len(videos))]
        expected = [sum_counts(video.with_suffix(".csv")) for video in videos]
        error = np.abs(np.subtract(live, expected)).sum() / max(sum(expected), 1)
        print(f"Crossings live {live}, as files {expected}: {error:.1%} differ")


if __name__ == "__main__":
    main()
