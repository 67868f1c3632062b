"""Fit the network that names colours, and write it to fgbr_cli/tracking/colors.npz. Needs torch.

python benchmarks/fit_colors.py DIRECTORY... [--folds 2]

color_training_labels.csv is model-labelled, from contact sheets. Where a second name was plausible,
it follows a bar. Its sources are looked up by file name under the directories: public CCTV clips,
none from a camera of color_labels.csv, and the stills of UA-DETRAC's training split, VisDrone and
Nepali vehicles as prepare_datasets.py leaves them. With --folds, nothing is written, and the
accuracy is that of cross-validation by video.
"""

import argparse
import csv
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch

from fgbr_cli import VideoReader
from fgbr_cli.background.bs_rnn import compute_median
from fgbr_cli.geometry.boxes import get_areas, get_sizes
from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.jit import convert_to_record
from fgbr_cli.settings.colors import ColorSettings
from fgbr_cli.tracking import colors
from fgbr_cli.tracking.colors import CONTEXT_SIZE, GRID_SIDE, MAX_SCORE, NETWORK_COLORS, Parameters

LABELS_PATH = Path(__file__).with_name("color_training_labels.csv")
SETTINGS = convert_to_record(ColorSettings())
BACKGROUND_SECONDS = 12.5  # of each video, over which its background is the median
INPUT_PIXELS = 230_000  # about the first stage's input, from which detection samples colours
STILL_OBJECT_SIZES = 22, 50  # pixels, to which stills are reduced so that they resemble CCTV
VIEW_COUNT = 6  # of each region: the labelled box, and jittered copies
SAMPLE_COUNT, REPAINTED_FRACTION = 40_000, 0.12  # after augmentation
STEP_COUNT, BATCH_SIZE, BATCH_PIXEL_COUNT = 3000, 96, 80
CHANNEL_COUNT, HEAD_COUNT, HIDDEN_SIZE = 24, 3, 64
_EDGE_RAMP = np.minimum((GRID_SIDE / 2 - np.abs(np.arange(GRID_SIDE) + 0.5 - GRID_SIDE / 2)) / 2, 1)
CENTER_WEIGHTS = np.outer(_EDGE_RAMP, _EDGE_RAMP).astype(np.float32).ravel()
# Ranges of hue in degrees, saturation and value. Roads have few objects of most colours, so white
# ones are multiplied by these.
PAINTS = {
    "white": ((0, 360), (0, 0.02), (0.9, 1.05)),
    "gray": ((0, 360), (0, 0.04), (0.45, 0.68)),
    "red": ((-18, 10), (0.4, 0.9), (0.35, 1)),
    "orange": ((20, 34), (0.6, 0.95), (0.85, 1.1)),
    "yellow": ((44, 68), (0.45, 0.95), (0.8, 1.1)),
    "green": ((90, 168), (0.3, 0.9), (0.35, 0.95)),
    "blue": ((192, 238), (0.4, 0.9), (0.4, 1)),
    "purple": ((268, 300), (0.4, 0.8), (0.4, 0.85)),
    "pink": ((318, 348), (0.25, 0.5), (0.9, 1.1)),
    "brown": ((18, 38), (0.35, 0.65), (0.35, 0.7)),
}


@dataclass(frozen=True)
class RegionSamples:
    """The arguments of the kernels in `colors`, for n regions of k pixels."""

    kinds: np.ndarray  # (n,)
    pixels: np.ndarray  # (n, k, 3)
    is_foreground: np.ndarray  # (n, k) bool
    references: np.ndarray  # (n, 4, 3)


@dataclass(frozen=True)
class Dataset:
    samples: RegionSamples  # VIEW_COUNT consecutive rows for each region
    targets: np.ndarray  # (regions, len(NETWORK_COLORS)) probabilities
    video_indices: np.ndarray  # (regions,), -1 for a still


def read_video(path: Path, numbers: list[int]) -> tuple[list[np.ndarray], np.ndarray, float]:
    """Return the frames with those `numbers`, the background, and the scale of both."""
    pictures, background_count = [], 0
    with VideoReader(path) as reader:
        for frame in reader:
            pictures.append(frame.picture)
            background_count += frame.time < BACKGROUND_SECONDS
            if frame.time >= BACKGROUND_SECONDS and frame.number >= max(numbers):
                break
        width, height = reader.source.size
    scale = math.sqrt(INPUT_PIXELS / (width * height))
    size = round(width * scale), round(height * scale)
    spread_pictures = pictures[: background_count : math.ceil(background_count / 9)]
    background = compute_median([each.rgb(size) for each in spread_pictures])
    return [pictures[number - 1].rgb(size) for number in numbers], background, scale


def read_still(path: Path, scale: float) -> np.ndarray:
    """Return the reduced image, with the chroma subsampling and the artefacts of a codec."""
    image = cv2.imread(str(path))
    image = resize_image(image, (round(image.shape[1] * scale), round(image.shape[0] * scale)))
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, 80])[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def sample_region(
    image: np.ndarray, background: np.ndarray, box: np.ndarray, kind: int
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Return one row of `RegionSamples`."""
    pixels, mask = np.zeros((3, GRID_SIDE**2), np.float32), np.zeros(GRID_SIDE**2, np.float32)
    references = np.zeros((4, 3), np.float32)
    colors.measure_scene_colors(background, references)
    colors.sample_region(image, background, box, kind, SETTINGS, pixels, mask, references)
    return kind, pixels.T, mask > 0, references


def prepare_inputs(samples: RegionSamples) -> tuple[torch.Tensor, ...]:
    """Return the (n, 3, k) colours, the (n, 1, k) masks and the (n, CONTEXT_SIZE) contexts."""
    pixels, contexts = samples.pixels.mT.copy(), np.zeros((len(samples.kinds), CONTEXT_SIZE), "f")
    for index, kind in enumerate(samples.kinds):
        references = samples.references[index]
        colors.prepare_inputs(references, kind, SETTINGS, pixels[index], contexts[index])
    masks = samples.is_foreground[:, None].astype(np.float32)
    return tuple(map(torch.from_numpy, (pixels, masks, contexts)))


def compute_logits(
    parameters: Parameters, pixels: torch.Tensor, masks: torch.Tensor, contexts: torch.Tensor
) -> torch.Tensor:
    """The differentiable form of `colors.run_network`, for a batch."""
    offsets = (contexts @ parameters.embedding_context)[..., None]
    features = (parameters.embedding @ pixels + offsets).relu()
    scores = parameters.attention @ features
    scores = scores + (contexts[:, -3:] @ parameters.position).swapaxes(0, 1)
    weights = scores.clip(-MAX_SCORE, MAX_SCORE).exp() * masks
    pooled = weights @ features.mT / (weights.sum(-1, keepdim=True) + 1e-20)
    hidden = pooled.flatten(1) @ parameters.hidden + contexts @ parameters.hidden_context
    return hidden.relu() @ parameters.output + parameters.output_bias


def read_dataset(directories: list[Path], random: np.random.Generator) -> Dataset:
    paths = {path.name: path for directory in directories for path in directory.rglob("*")}
    rows_by_source = defaultdict(list)
    with LABELS_PATH.open() as stream:
        for row in csv.DictReader(stream):
            rows_by_source[row["source"]].append(row)
    parts, targets, video_indices, video_count = [], [], [], 0
    for name, rows in rows_by_source.items():
        boxes = np.array([[float(row[key]) for key in ("x1", "y1", "x2", "y2")] for row in rows])
        if name.endswith(".mp4"):
            images, background, scale = read_video(paths[name], [int(row["frame"]) for row in rows])
            video_index, video_count = video_count, video_count + 1
        else:
            scale = min(random.uniform(*STILL_OBJECT_SIZES) / math.sqrt(get_areas(boxes)[0]), 1)
            background, video_index = read_still(paths[name], scale), -1
            images = [background] * len(rows)
        for row, image, box in zip(rows, images, boxes * scale, strict=True):
            first_kind = colors.BODY if row["kind"] == "vehicle" else colors.UPPER_CLOTHING
            labels = {first_kind: row["color"], colors.LOWER_CLOTHING: row["lower_color"]}
            for kind, names in labels.items():
                if names:
                    jitter = random.normal(0, 0.04, (VIEW_COUNT, 4)) * np.tile(get_sizes(box), 2)
                    jitter[0] = 0
                    parts += [sample_region(image, background, b, kind) for b in box + jitter]
                    targets.append(encode_target(names.split("|")))
                    video_indices.append(video_index)
    samples = RegionSamples(*map(np.array, zip(*parts, strict=True)))
    return Dataset(samples, np.array(targets), np.array(video_indices))


def encode_target(names: list[str]) -> np.ndarray:
    target = np.zeros(len(NETWORK_COLORS), np.float32)
    target[NETWORK_COLORS.index(names[0])] += 0.65
    target[NETWORK_COLORS.index(names[-1])] += 0.35
    return target


def select_rows(samples: RegionSamples, rows: np.ndarray) -> RegionSamples:
    return RegionSamples(*(column[rows] for column in vars(samples).values()))


def repaint_samples(samples: RegionSamples, count: int, random: np.random.Generator) -> np.ndarray:
    """Multiply the bright foreground of the first `count` rows by paints; return their targets."""
    names = random.choice(list(PAINTS), count)
    paints = random.uniform(*np.array([PAINTS[name] for name in names]).transpose(2, 0, 1)) % 360
    paints = cv2.cvtColor(paints[:, None].astype(np.float32), cv2.COLOR_HSV2RGB)
    pixels, weights = samples.pixels[:count], CENTER_WEIGHTS * samples.is_foreground[:count]
    levels = pixels[..., 1]
    max_levels = (levels * weights).max(1, keepdims=True) + 1
    weights *= (2 * levels / max_levels - 0.3).clip(0, 1)
    # Half become matte. Otherwise the network takes any surface without shading for white.
    pixels[::2] += ((max_levels - levels) * weights)[::2, :, None]
    pixels += (pixels - samples.references[:count, :1]) * (paints - 1) * weights[..., None]
    samples.kinds[:count:3] = random.integers(3, size=len(names[::3]))
    return names[:, None] == np.array(NETWORK_COLORS)


def draw_samples(
    dataset: Dataset, regions: np.ndarray, random: np.random.Generator
) -> tuple[RegionSamples, np.ndarray]:
    """Return samples and targets, some repainted, under random light and camera response."""
    repainted_count = round(SAMPLE_COUNT * REPAINTED_FRACTION)
    white_regions = regions[dataset.targets[regions, NETWORK_COLORS.index("white")] == 1]
    indices = random.choice(regions, SAMPLE_COUNT)
    indices[:repainted_count] = random.choice(white_regions, repainted_count)
    rows = indices * VIEW_COUNT + random.integers(VIEW_COUNT, size=SAMPLE_COUNT)
    samples, targets = select_rows(dataset.samples, rows), dataset.targets[indices]
    targets[:repainted_count] = repaint_samples(samples, repainted_count, random)
    mirrored_order = np.arange(GRID_SIDE**2).reshape(GRID_SIDE, -1)[:, ::-1].ravel()
    for column in (samples.pixels, samples.is_foreground):
        column[::2] = column[::2].take(mirrored_order, 1)
    samples.is_foreground[random.random(SAMPLE_COUNT) < 0.2] = True  # as for a parked car

    def draw_gains(deviation: float, *shape: int) -> np.ndarray:
        return np.exp(random.normal(0, deviation, (SAMPLE_COUNT, *shape))).astype(np.float32)

    saturation = draw_gains(0.2, 1, 1)
    matrices = saturation * np.eye(3, dtype=np.float32) + (1 - saturation) / 3
    matrices *= draw_gains(0.12, 1, 1) * draw_gains(0.04, 1, 3)  # exposure and white balance
    # The light on an object also differs from that on the rest of the scene.
    pixels = (samples.pixels @ (matrices * draw_gains(0.015, 1, 3))).clip(0, 255)
    references = (samples.references @ matrices * draw_gains(0.1, 4, 1)).clip(0, 255)
    return replace(samples, pixels=pixels, references=references), targets


def fit_network(dataset: Dataset, regions: np.ndarray, random: np.random.Generator) -> Parameters:
    samples, targets = draw_samples(dataset, regions, random)
    pixels, masks, contexts = prepare_inputs(samples)
    arrays = {
        "embedding": random.normal(0, 0.7, (1, CHANNEL_COUNT, 3)),
        "embedding_context": random.normal(0, 0.15, (CONTEXT_SIZE, CHANNEL_COUNT)),
        "attention": random.normal(0, 0.1, (1, HEAD_COUNT, CHANNEL_COUNT)),
        "position": np.tile(np.log(CENTER_WEIGHTS), (HEAD_COUNT, 3, 1)),
        "hidden": random.normal(0, 0.07, (HEAD_COUNT * CHANNEL_COUNT, HIDDEN_SIZE)),
        "hidden_context": random.normal(0, 0.07, (CONTEXT_SIZE, HIDDEN_SIZE)),
        "output": random.normal(0, 0.07, (HIDDEN_SIZE, len(NETWORK_COLORS))),
        "output_bias": np.zeros(len(NETWORK_COLORS)),
    }
    parameters = Parameters(
        **{name: torch.tensor(each).float().requires_grad_() for name, each in arrays.items()}
    )
    optimizer = torch.optim.AdamW(parameters, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, STEP_COUNT)
    for rows in torch.from_numpy(random.integers(SAMPLE_COUNT, size=(STEP_COUNT, BATCH_SIZE))):
        # A random subset of the pixels is faster, and resembles occlusion.
        subset = torch.from_numpy(random.permutation(GRID_SIDE**2)[:BATCH_PIXEL_COUNT])
        batch = (each.index_select(0, rows)[..., subset] for each in (pixels, masks))
        position = parameters.position[..., subset]
        logits = compute_logits(parameters._replace(position=position), *batch, contexts[rows])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, torch.from_numpy(targets)[rows]).backward()
        optimizer.step()
        schedule.step()
    return Parameters(*(tensor.detach() for tensor in parameters))


def cross_validate(dataset: Dataset, fold_count: int, random: np.random.Generator) -> None:
    samples = select_rows(dataset.samples, np.arange(len(dataset.targets)) * VIEW_COUNT)
    inputs, predictions = prepare_inputs(samples), np.zeros_like(samples.kinds)
    is_video = dataset.video_indices >= 0
    # Neighbouring videos may share a camera.
    folds = np.where(is_video, dataset.video_indices // 6 % fold_count, -1)
    for fold in range(fold_count):
        parameters = fit_network(dataset, np.flatnonzero(folds != fold), random)
        logits = compute_logits(parameters, *inputs).numpy()
        predictions[folds == fold] = logits.argmax(1)[folds == fold]
    is_scored = is_video & (dataset.targets.max(1) == 1)
    is_correct = predictions == dataset.targets.argmax(1)
    for kind, name in enumerate(("body", "upper clothing", "lower clothing")):
        selected = is_correct[is_scored & (samples.kinds == kind)]
        print(f"{name}: {selected.mean():.1%} of {len(selected)} regions with one name")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--folds", type=int)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    dataset = read_dataset(arguments.directories, np.random.default_rng(0))
    random = np.random.default_rng(0)
    if arguments.folds:
        cross_validate(dataset, arguments.folds, random)
    else:
        parameters = fit_network(dataset, np.arange(len(dataset.targets)), random)
        np.savez(Path(colors.__file__).with_name(colors.PARAMETERS_NAME), **parameters._asdict())


if __name__ == "__main__":
    main()
