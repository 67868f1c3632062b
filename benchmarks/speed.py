"""Whole-process speed of fgbr, as ratios to peers and to plain decoding.

    python benchmarks/speed.py VIDEO... [--peer 'NAME=COMMAND {}']... [--rounds N] [--only NAME,...]

The commands run in turn, N times for each video, and the median counts. Warm the caches with an
earlier run. In a peer's command, {} stands for the video. Ratios are to the first command named.
"""

import argparse
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

DECODE_SCRIPT = """import av, sys
with av.open(sys.argv[1]) as container:
    for _ in container.decode(video=0): pass"""


def build_commands(video: Path, peers: list[str], output_path: Path) -> dict[str, list]:
    detect = [sys.executable, "-m", "fgbr_cli", "detect", video, "-o", output_path, "--force", "-q"]
    commands = {
        "detect": detect,
        "fast": [*detect, "--preset", "fast"],
        "every-frame": [*detect, "--every-frame"],
        "accurate": [*detect, "--preset", "accurate"],
        "decode": [sys.executable, "-c", DECODE_SCRIPT, video],
    }
    for name, _, command in (peer.partition("=") for peer in peers):
        commands[name] = [word.replace("{}", str(video)) for word in shlex.split(command)]
    return commands


def time_command(command: list) -> tuple[float, float]:
    """Return the wall-clock seconds and the peak memory in MB."""
    start_time = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {shlex.join(map(str, command))}")
    return time.perf_counter() - start_time, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("videos", type=Path, nargs="+")
    parser.add_argument("--peer", action="append", default=[])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="detect,fast,every-frame,decode")
    arguments = parser.parse_args()
    names = arguments.only.split(",")
    ratios: dict[str, list[float]] = {name: [] for name in names}
    for video in arguments.videos:
        with tempfile.TemporaryDirectory() as directory:
            commands = build_commands(video, arguments.peer, Path(directory, "output.json"))
            rounds = [[time_command(commands[n]) for n in names] for _ in range(arguments.rounds)]
        samples = dict(zip(names, zip(*rounds, strict=True), strict=True))
        medians = {name: statistics.median(s[0] for s in samples[name]) for name in names}
        for name, seconds in medians.items():
            ratios[name].append(medians[names[0]] / seconds)
            memory = max(sample[1] for sample in samples[name])
            row = f"{seconds:7.2f} s {memory:5.0f} MB {ratios[name][-1]:6.2f}x"
            print(f"{video.name:30}{name:13}{row}", flush=True)
    for name, values in ratios.items():
        print(f"{'geometric mean':30}{name:13}{statistics.geometric_mean(values):25.2f}x")


if __name__ == "__main__":
    main()
