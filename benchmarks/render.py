"""Time `fgbr render --detections` against ffmpeg transcoding with the same encoder settings.

python benchmarks/render.py VIDEO DETECTIONS [--runs 3]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from batch import FFMPEG, FGBR, timed

from fgbr_cli import VideoReader
from fgbr_cli.video.writer import build_x264_options

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("detections", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with VideoReader(arguments.video) as video:
        settings = build_x264_options(video.source.size, video.source.fps, video)
    encoder = [word for name, value in settings.items() for word in (f"-{name}", value)]
    encoder += ["-c:v", "libx264", "-pix_fmt", "yuv420p", "-movflags", "+faststart"]
    with tempfile.TemporaryDirectory() as directory:
        output = Path(directory, "out.mp4")
        render_arguments = [arguments.video, "--detections", arguments.detections, "--force", "-q"]
        commands = {
            "ffmpeg": [*FFMPEG, "-y", "-i", arguments.video, *encoder, output],
            "fgbr render": [*FGBR, "render", *render_arguments, "-o", output],
        }
        runs = [list(map(timed, commands.values())) for _ in range(arguments.runs)]
    medians = [
        list(map(statistics.median, zip(*each, strict=True))) for each in zip(*runs, strict=True)
    ]
    for name, (wall, cpu) in zip(commands, medians, strict=True):
        print(f"{name:12}{wall:7.2f} s {cpu:7.2f} s of CPU {wall / medians[0][0]:6.2f}x ffmpeg")
