"""Compose clips with exact masks for the hard cases of subtraction, and score them.

    python benchmarks/composed_masks.py compose DIR --vehicles VIDEO... --people VIDEO...
    python benchmarks/composed_masks.py score DIR [--feedback]

The objects of each source video are cut out and pasted on its background, so the matte is the true
mask. Vehicles give three clips: with windblown trees behind them, with long hard shadows, and
slowing to a stop. People give one in which they stop early and stay. `score` also reads any other
DIR/NAME/video.mp4 with a truth.mkv in CDnet's gray levels.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import cv2
import numpy as np

from fgbr_cli import Pipeline, VideoReader
from fgbr_cli.background.subtractor import subtract

WIDTH, HEIGHT, FPS, FRAME_COUNT = 352, 240, 15, 210
SIZE = WIDTH, HEIGHT
Y, X = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
Cutout = tuple[np.ndarray, np.ndarray]  # an RGB image and its boolean matte


def cut_out_objects(path: Path) -> tuple[np.ndarray, list[Cutout]]:
    """Return the background of a video, and its objects in each frame."""
    with VideoReader(path, end=25) as video:
        step = max(1, round((video.source.fps or FPS) / FPS))
        images = [frame.picture.rgb(SIZE) for frame in video if frame.number % step == 0]
    cutouts, backgrounds = [], []
    for result in subtract(images, fps=FPS):
        contours, _ = cv2.findContours(result.mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        contours = [contour for contour in contours if cv2.contourArea(contour) > 40]
        matte = cv2.drawContours(np.zeros_like(result.mask), contours, -1, 1, -1)
        cutouts.append((result.image, matte > 0))
        backgrounds.append(result.background())
    return np.median(backgrounds[::10], axis=0).astype(np.float32), cutouts


def create_smooth_noise(random: np.random.Generator, scale: float) -> np.ndarray:
    noise = cv2.GaussianBlur(random.standard_normal(X.shape, np.float32), (0, 0), scale)
    return noise / noise.std()


def add_trees(background: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the background with three layers of leaves, which sway in gusts."""
    layers = []
    for depth in range(3):
        leaves = np.zeros((2 * HEIGHT, 2 * WIDTH, 4), np.uint8)
        density = create_smooth_noise(random, 7) + 2.2 - Y / HEIGHT * 4 - 0.3 * depth
        for x, y in random.uniform((0, 0), SIZE, (7000, 2)):
            if density[int(y), int(x)] > 0.5:
                color = np.array([62, 82, 40]) * random.lognormal(0.25 * depth - 0.3, 0.4)
                ellipse = (2 * x, 2 * y), tuple(random.uniform(3, 10, 2)), random.uniform(0, 180)
                cv2.ellipse(leaves, ellipse, (*color.clip(0, 255).tolist(), 255), -1)
        fields = np.array([create_smooth_noise(random, 22) for _ in range(4)])
        leaves = cv2.resize(leaves, SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
        layers.append((leaves, fields, random.uniform(1.5, 6, 4), random.uniform(0, 6.3, 4)))
    gust_time = random.uniform(5, 9)
    for seconds in np.arange(FRAME_COUNT) / FPS:
        wind = 0.5 + 4 * np.exp(-(((seconds - gust_time) / 1.6) ** 2))
        image = background
        for leaves, fields, frequencies, phases in layers:
            sway = wind * np.sin(frequencies * seconds + phases).astype(np.float32)
            dx, dy = sway[0] * fields[0] + sway[1] * fields[1] + wind, sway[2] * fields[2] / 2
            maps = (X - dx).astype(np.float32), (Y - dy).astype(np.float32)
            moved = cv2.remap(leaves, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
            image = image * (1 - moved[..., 3:] / 255) + moved[..., :3]
        yield image


def add_shadows(
    background: np.ndarray, mattes: Iterable[np.ndarray], random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the background with each object's shadow, about as long as the object is wide."""
    gain = random.uniform(0.3, 0.48) * np.array([0.94, 1, 1.12], np.float32)
    direction = np.array([random.choice([-1, 1]), random.uniform(-0.1, 0.3)])
    for matte in mattes:
        shadow = np.zeros(matte.shape, np.uint8)
        contours, _ = cv2.findContours(matte.view(np.uint8), cv2.RETR_EXTERNAL, 1)
        for points in contours:
            _, top, width, height = cv2.boundingRect(points)
            base = points[points[:, 0, 1] >= top + 0.3 * height]
            tip = base + np.int32(direction * 0.8 * min(width, 1.3 * height))
            cv2.fillPoly(shadow, [cv2.convexHull(np.vstack([base, tip]))], 1)
        cover = cv2.GaussianBlur(shadow.astype(np.float32), (0, 0), 0.8)[..., None]
        yield background * (1 - cover * (1 - gain))


def find_fullest_frame(cutouts: list[Cutout], start: int) -> int:
    """Return the index, from `start` on, with the most foreground clear of the border."""
    areas = [matte[8:-8, 8:-8].sum() - 40 * matte[:, [0, -1]].sum() for _, matte in cutouts]
    if len(areas) <= start:
        raise SystemExit(f"a source video needs over {start / FPS:.0f} s")
    return start + int(np.argmax(areas[start:]))


def write_clip(directory: Path, backgrounds: Iterable[np.ndarray], cutouts: list[Cutout]) -> None:
    directory.mkdir(parents=True)
    random = np.random.default_rng(0)
    with (
        av.open(directory / "video.mp4", "w") as video,
        av.open(directory / "truth.mkv", "w") as truth,
    ):
        options = {"crf": "21", "preset": "veryfast"}
        video_stream = video.add_stream("libx264", FPS, options, width=WIDTH, height=HEIGHT)
        truth_stream = truth.add_stream("ffv1", FPS, width=WIDTH, height=HEIGHT, pix_fmt="gray")
        for background, (objects, matte) in zip(backgrounds, cutouts, strict=False):
            alpha = cv2.GaussianBlur(matte.astype(np.float32), (3, 3), 0.5)[..., None]
            noise = 2 * random.standard_normal((HEIGHT, WIDTH, 1), np.float32)
            image = (alpha * objects + (1 - alpha) * background + noise).clip(0, 255)
            frame = av.VideoFrame.from_ndarray(image.astype(np.uint8), "rgb24")
            video.mux(video_stream.encode(frame))
            labels = matte * np.uint8(255)
            # As in CDnet, the blurred pixels around an object are not scored.
            labels[(cv2.dilate(labels, np.ones((3, 3), np.uint8)) > 0) & ~matte] = 170
            truth.mux(truth_stream.encode(av.VideoFrame.from_ndarray(labels, "gray")))
        video.mux(video_stream.encode(None))
        truth.mux(truth_stream.encode(None))


def compose_clips(directory: Path, vehicles: list[Path], people: list[Path], seed: int) -> None:
    random = np.random.default_rng(seed)
    for path in vehicles:
        background, cutouts = cut_out_objects(path)
        moving = cutouts[:FRAME_COUNT]
        write_clip(directory / f"trees-{path.stem}", add_trees(background, random), moving)
        shadows = add_shadows(background, (matte for _, matte in moving), random)
        write_clip(directory / f"shadows-{path.stem}", shadows, moving)
        # The traffic slows down, waits for over half of the clip, and leaves.
        speeds = np.interp(np.arange(FRAME_COUNT), [20, 50, 170, 200], [1, 0, 0, 1]).cumsum()
        indices = speeds - speeds[50] + find_fullest_frame(cutouts, 40)
        waiting = [cutouts[index] for index in indices.clip(0, len(cutouts) - 1).astype(int)]
        write_clip(directory / f"waiting-{path.stem}", [background] * FRAME_COUNT, waiting)
    for path in people:
        background, cutouts = cut_out_objects(path)
        stop = find_fullest_frame(cutouts, 60)
        staying = cutouts[stop - 60 : stop]
        image, matte = cutouts[stop]
        for index in range(FRAME_COUNT - 60):  # the upper body sways a little
            shift = (1.5 * np.sin(index / 9) * (1 - Y / HEIGHT)).astype(np.float32)
            warped = [cv2.remap(a, X + shift, Y, 1) for a in (image, matte * np.uint8(255))]
            staying.append((warped[0], warped[1] > 127))
        write_clip(directory / f"staying-{path.stem}", [background] * FRAME_COUNT, staying)


def score_clips(directories: list[Path], feedback: bool) -> None:
    pipeline = Pipeline() if feedback else None
    scores = defaultdict(list)
    for directory in directories:
        start = time.process_time()
        counts = np.zeros(3)
        with (
            VideoReader(directory / "video.mp4") as video,
            av.open(directory / "truth.mkv") as truth,
        ):
            results = pipeline.subtract(video, feedback=True) if pipeline else subtract(video)
            for result, frame in zip(results, truth.decode(video=0), strict=True):
                labels, predicted = frame.to_ndarray(format="gray"), result.mask > 0
                positives = labels == 255
                masks = predicted & positives, predicted & (labels <= 50), positives
                counts += list(map(np.count_nonzero, masks))
        true_positives, false_positives, expected = counts
        f_measure = 2 * true_positives / counts.sum()
        scores[directory.name.partition("-")[0]].append(f_measure)
        print(
            f"{directory.name:36} F {f_measure:.3f}  recall {true_positives / expected:.3f}  "
            f"precision {true_positives / max(true_positives + false_positives, 1):.3f}  "
            f"{time.process_time() - start:.1f} s"
        )
    print("Mean F:", ", ".join(f"{kind} {np.mean(values):.3f}" for kind, values in scores.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("action", choices=["compose", "score"])
    parser.add_argument("directory", type=Path)
    parser.add_argument("--vehicles", type=Path, nargs="+", default=[])
    parser.add_argument("--people", type=Path, nargs="+", default=[])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--feedback", action="store_true")
    parser.add_argument("--only", default="*", help="a pattern for the names of the clips to score")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    if arguments.action == "compose":
        compose_clips(arguments.directory, arguments.vehicles, arguments.people, arguments.seed)
    else:
        score_clips(sorted(arguments.directory.glob(arguments.only)), arguments.feedback)


if __name__ == "__main__":
    main()
