"""Check CUDA against the CPU for each command and for training, and time it beside a peer.

python benchmarks/gpu.py [VIDEO] [--peer 'yolo predict source={input} half=True batch=16']

The checks use the sample. The timings use VIDEO, alone and as a directory of sixteen files, and
the peer command gets each as {input}. A row that fails prints its error, and the others still
run. The exit status is 1 if one failed. With `--device cpu`, torch's CPU device replaces CUDA.
"""

import argparse
import csv
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import timeit
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import av
import numpy as np
import torch

from fgbr_cli import FgbrError, VideoReader
from fgbr_cli.background.bs_rnn_torch import TorchBsRnn
from fgbr_cli.formats.detections import read_detections
from fgbr_cli.formats.model_labels import read_labels
from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.inference.devices import describe_error, select_device
from fgbr_cli.inference.engine import count_usable_cores
from fgbr_cli.inference.torch_conversion import convert_picture
from fgbr_cli.inference.torch_engine import TorchEngine
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.pipeline.device_check import MAX_RELATIVE_ERROR, measure_errors
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.structures import Detections
from fgbr_cli.video.picture import DecodedPicture

SAMPLES = Path(__file__).resolve().parents[1] / "samples"
SECTIONS = "engine", "commands", "timings", "training"
CLIP_SECONDS = 8  # of the sample, for the checks
FILE_COUNT = 16
TRAINING_STEP_COUNT = 20
BS_RNN_SHAPE = (280, 500, 3)  # as in the paper
BS_RNN_STEP_COUNT = 1000
CONVERSION_COUNT = 100
MAX_ERROR_LINE_COUNT = 25

Verdict = tuple[bool | None, str]  # whether a check passed, or None for a timing; and the figure
Rows = dict[str, Callable[[], Verdict]]


@dataclass(frozen=True)
class Runner:
    """Runs commands in `directory`, with a cache directory of their own inside it."""

    directory: Path
    timeout: float  # seconds for each process

    def run_fgbr(self, *arguments: object) -> float:
        return self.run_process([sys.executable, "-m", "fgbr_cli", *arguments, "-q"])

    def run_process(self, command: list) -> float:
        """Return the wall-clock seconds. Standard input is the clip, for `fgbr watch -`."""
        environment = os.environ | {"XDG_CACHE_HOME": str(self.directory / "cache")}
        start_time = time.perf_counter()
        # A file and not a pipe, which a child of a process that timed out would keep open.
        with tempfile.TemporaryFile() as log, (self.directory / "clip.mkv").open("rb") as clip:
            options = {"stdin": clip, "stdout": log, "stderr": log, "timeout": self.timeout}
            try:
                words = list(map(str, command))
                process = subprocess.run(words, cwd=self.directory, env=environment, **options)
                if not process.returncode:
                    return time.perf_counter() - start_time
                reason = f"exit status {process.returncode}"
            except subprocess.TimeoutExpired:
                reason = f"timeout after {self.timeout:g} s"
            log.seek(0)
            lines = log.read().decode(errors="replace").splitlines()[-MAX_ERROR_LINE_COUNT:]
        raise ChildProcessError("\n".join([reason, shlex.join(words), *lines]))


def write_clip(path: Path) -> None:
    """Remux the first `CLIP_SECONDS` of the sample."""
    with av.open(SAMPLES / "campus.mp4") as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for packet in source.demux(video=0):
            if packet.dts is not None and packet.dts * packet.time_base < CLIP_SECONDS:
                packet.stream = stream
                target.mux(packet)


def compare_boxes(expected: list[Detections], actual: list[Detections]) -> Verdict:
    """Each confident box on either side needs a match on the other."""
    ious = []
    for pair in zip(expected, actual, strict=True):
        for first, second in pair, pair[::-1]:
            boxes = first.boxes[first.scores > 0.5]
            ious += compute_iou(boxes[:, None], second.boxes).max(1, initial=0).tolist()
    fraction = float(np.mean(np.array(ious) >= 0.7)) if ious else 0.0
    return fraction >= 0.95, f"{fraction:.1%} of {len(ious)} boxes match at IoU 0.7"


def compare_detections(*paths: Path) -> Verdict:
    return compare_boxes(*([f.detections for f in read_detections(path)] for path in paths))


def compare_directories(pattern: str, *directories: Path) -> Verdict:
    """Compare the detection files that match `pattern`, in the order of their names."""
    frames = (
        [f.detections for path in sorted(directory.rglob(pattern)) for f in read_detections(path)]
        for directory in directories
    )
    return compare_boxes(*frames)


def compare_labels(*directories: Path) -> Verdict:
    label_sets = (read_labels(next(directory.iterdir())) for directory in directories)
    return compare_boxes(*([f.objects for f in labels.frames.values()] for labels in label_sets))


def compare_tables(*paths: Path) -> Verdict:
    """Compare the sum of the counts, or else the number of rows."""
    tables = (csv.DictReader(path.read_text("utf-8-sig").splitlines()) for path in paths)
    expected, actual = (sum(int(row.get("count", 1)) for row in rows) for rows in tables)
    return expected > 0 and abs(expected - actual) <= 1, f"{actual}, against {expected}"


def compare_sizes(*paths: Path) -> Verdict:
    expected, actual = (path.stat().st_size for path in paths)
    return abs(actual / expected - 1) < 0.05, f"{actual:,} bytes, against {expected:,}"


def compare_videos(expected_path: Path, actual_path: Path) -> Verdict:
    with VideoReader(expected_path) as expected, VideoReader(actual_path) as actual:
        differences = [
            np.abs(a.picture.gray().astype(int) - b.picture.gray()).mean()
            for a, b in zip(expected, actual, strict=True)
        ]
    difference = float(np.mean(differences))
    return difference < 2, f"pixels differ by {difference:.2f} of 255"


def check_engine(device_name: str) -> Verdict:
    weights, devices = Weights.load(get_weights_path(None)), (device_name, "cpu")
    engines = (TorchEngine(weights, select_device(name), 2) for name in devices)
    errors = measure_errors(*engines, weights)
    figure = ", ".join(f"{name} {error:.2%}" for name, error in errors.items())
    return all(error <= MAX_RELATIVE_ERROR for error in errors.values()), figure


def time_bs_rnn(device_name: str) -> Verdict:
    image = np.random.default_rng(0).integers(256, size=BS_RNN_SHAPE, dtype=np.uint8)
    settings = BackgroundSettings()
    rnn = TorchBsRnn(image, settings.rho, settings.epsilon, select_device(device_name))
    for _ in range(2):  # the first round warms up
        start_time = time.perf_counter()
        for _ in range(BS_RNN_STEP_COUNT):
            background = rnn.update(image, 0.04)
        background.cpu()  # waits for the device
    milliseconds = (time.perf_counter() - start_time) * 1e3 / BS_RNN_STEP_COUNT
    return None, f"{milliseconds:.2f} ms, with the upload"


def time_conversion(device_name: str) -> Verdict:
    """From 1080p YUV to the first stage's input, with its copy on the host."""
    planes = np.random.default_rng(0).integers(256, size=(1620, 1920), dtype=np.uint8)
    picture = DecodedPicture(av.VideoFrame.from_numpy_buffer(planes, "yuv420p"), (1920, 1080))
    device, size = select_device(device_name), (640, 352)
    device_ms, host_ms = (
        min(timeit.repeat(convert, number=CONVERSION_COUNT, repeat=2)) * 1e3 / CONVERSION_COUNT
        for convert in (
            lambda: convert_picture(picture, size, device).cpu(),
            lambda: picture.rgb_region((0, 0, *picture.size), size),
        )
    )
    return None, f"{device_ms:.2f} ms, against {host_ms:.2f} ms in OpenCV"


def list_command_checks(runner: Runner, device_name: str) -> Rows:
    """Each row runs a command on the CPU in float32 and on the device, and compares the outputs."""
    (runner.directory / "clips").mkdir()
    for name in "first.mkv", "second.mkv":
        shutil.copyfile(runner.directory / "clip.mkv", runner.directory / "clips" / name)
    engine = "--engine", "torch", "--threads", 2
    clip, scene = ("clip.mkv", *engine), ("--scene", SAMPLES / "campus.toml")
    accurate = "--preset", "accurate", "--end", CLIP_SECONDS / 8
    checks: dict[str, tuple[tuple, str, Callable[[Path, Path], Verdict]]] = {
        "detect": (("detect", *clip, "-o"), "default.json", compare_detections),
        "detect --preset accurate": (
            ("detect", *clip, *accurate, "-o"),
            "accurate.json",
            compare_detections,
        ),
        "propose": (("propose", *clip, "-o"), "proposals.json", compare_detections),
        "count": (("count", *clip, *scene, "-o"), "counts.csv", compare_tables),
        "events": (("events", *clip, *scene, "-o"), "events.csv", compare_tables),
        "search": (("search", *clip, "--classes", "person", "-o"), "search.csv", compare_tables),
        "report": (("report", *clip, *scene, "-o"), "study.xlsx", compare_sizes),
        "render": (("render", *clip, *scene, "-o"), "overlay.mp4", compare_videos),
        "subtract": (("subtract", *clip, "--feedback", "--foreground"), "f.mp4", compare_videos),
        "batch": (
            ("batch", "clips", *engine, "-o"),
            "batch",
            partial(compare_directories, "*.mkv.json"),
        ),
        "watch": (
            ("watch", "-", *engine, "-o"),
            "watch",
            partial(compare_directories, "stdin/*.json*"),
        ),
        "label": (
            ("label", "clip.mkv", "--weights", write_float_weights(runner.directory), "-o"),
            "labels",
            compare_labels,
        ),
    }

    def check_command(arguments: tuple, output: str, compare: Callable[..., Verdict]) -> Verdict:
        paths = [runner.directory / f"{role}-{output}" for role in ("expected", "actual")]
        for path, name in zip(paths, ("cpu", device_name), strict=True):
            runner.run_fgbr(*arguments, path, "--device", name)
        return compare(*paths)

    return {name: partial(check_command, *check) for name, check in checks.items()}


def write_float_weights(directory: Path) -> Path:
    """Save the shipped weights without their INT8 graphs, so that the CPU runs them in torch."""
    weights, path = Weights.load(get_weights_path(None)), directory / "float.fgbr"
    Weights(weights.recipe, weights.parameters, rho=weights.rho, notes=weights.notes).save(path)
    return path


def check_training(runner: Runner, device_name: str) -> Verdict:
    """Fine-tune on the detector's own boxes, which should leave them where they are."""
    detect = "detect", "clip.mkv", "--engine", "torch", "--device", "cpu", "-o"
    runner.run_fgbr(*detect, "clip.xml", "-o", "before.json")
    training = "train", "clip.xml", "--weights", get_weights_path(None), "--no-int8"
    options = "--steps", TRAINING_STEP_COUNT, "--device", device_name, "-o", "trained.fgbr"
    seconds = runner.run_fgbr(*training, *options)
    runner.run_fgbr(*detect, "after.json", "--weights", "trained.fgbr")
    paths = (runner.directory / name for name in ("before.json", "after.json"))
    has_passed, figure = compare_detections(*paths)
    return has_passed, f"{figure}; {seconds:.0f} s"


def list_timings(runner: Runner, device_name: str, video: Path, peer: str | None) -> Rows:
    """Each row times a whole process, start-up included."""
    with VideoReader(video) as reader:
        frame_count = reader.source.frames or 0
    (directory := runner.directory / "files").mkdir()
    for index in range(FILE_COUNT):
        shutil.copyfile(video, directory / f"{index}{video.suffix}")

    def time_process(command: list, total_frame_count: int) -> Verdict:
        seconds = runner.run_process(command)
        return None, f"{seconds:.1f} s, {total_frame_count / seconds:.0f} frames/s"

    def fill_caches() -> Verdict:
        options = "-o", "first.json", "--engine", "torch", "--device", device_name
        return None, f"{runner.run_fgbr('detect', 'clip.mkv', *options):.1f} s"

    rows: Rows = {"warm-up: the self-check, and compiling the kernels": fill_caches}
    for label, path, arguments, file_count in (
        ("1 file", video, ("detect", video, "-o", "timed.json"), 1),
        (f"{FILE_COUNT} files", directory, ("batch", directory, "-o", "timed"), FILE_COUNT),
    ):
        fgbr = [sys.executable, "-m", "fgbr_cli", *arguments, "--force", "-q", "--engine"]
        commands = {
            device_name: [*fgbr, "torch", "--device", device_name],
            f"{device_name}, every frame": [
                *fgbr,
                "torch",
                "--device",
                device_name,
                "--every-frame",
            ],
            "OpenVINO": [*fgbr, "openvino"],
        }
        if find_spec("openvino") is None:
            del commands["OpenVINO"]
        if peer:
            commands["peer"] = [word.replace("{input}", str(path)) for word in shlex.split(peer)]
        for name, command in commands.items():
            rows[f"{label}, {name}"] = partial(time_process, command, file_count * frame_count)
    return rows


def print_rows(rows: Rows, thread_count: int = 1) -> bool:
    """Print each row as it finishes, with errors on standard error. Return whether all passed."""

    def print_row(name: str) -> bool:
        try:
            has_passed, figure = rows[name]()
        except Exception as error:
            details = error if isinstance(error, ChildProcessError) else traceback.format_exc()
            print(textwrap.indent(f"{name}: {details}", "    "), file=sys.stderr, flush=True)
            has_passed, figure = False, describe_error(error)
        result = {True: "pass", False: "FAIL", None: ""}[has_passed]
        print(f"| {name} | {result} | {figure} |\n", end="", flush=True)
        return has_passed is not False

    with ThreadPoolExecutor(thread_count) as executor:
        return all(list(executor.map(print_row, rows)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("video", type=Path, nargs="?", default=SAMPLES / "campus.mp4")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--peer", help="a command in which {input} is a video or a directory")
    parser.add_argument("--only", action="append", choices=SECTIONS, help="may be repeated")
    parser.add_argument("--timeout", type=float, default=420, help="seconds for each process")
    arguments = parser.parse_args()
    device_name, sections = arguments.device, arguments.only or SECTIONS
    try:
        device = select_device(device_name)
    except FgbrError as error:
        sys.exit(str(error))
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{name}, {count_usable_cores()} cores, torch {torch.__version__}\n")
    print("| Row | Result | Figure |\n|---|---|---|", flush=True)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_name:
        runner, results = Runner(Path(temporary_name), arguments.timeout), []
        write_clip(runner.directory / "clip.mkv")
        if "engine" in sections:
            rows = {
                "self-check": check_engine,
                "BS-RNN step at 500x280": time_bs_rnn,
                "1080p conversion": time_conversion,
            }
            results.append(print_rows({key: partial(rows[key], device_name) for key in rows}))
        if "commands" in sections:
            thread_count = max(count_usable_cores() * 3 // 8, 1)
            results.append(print_rows(list_command_checks(runner, device_name), thread_count))
        if "timings" in sections:
            video = arguments.video.resolve()
            results.append(print_rows(list_timings(runner, device_name, video, arguments.peer)))
        if "training" in sections:  # last, because compiling its step takes minutes
            results.append(print_rows({"train": partial(check_training, runner, device_name)}))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
