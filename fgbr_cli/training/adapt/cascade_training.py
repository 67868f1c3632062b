"""Training of a boosted cascade from mined frames, with bootstrapped negatives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from fgbr_cli.detection.cascade import MAX_SIDE, Cascade, Stage, measure_lighting
from fgbr_cli.detection.confidence import PlattScaling
from fgbr_cli.detection.haar import (
    CHANNEL_COUNT,
    GRID_CELLS,
    FeatureTable,
    WindowGrid,
    compute_channels,
)
from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.boxes import (
    compute_ioa,
    compute_iou,
    flip_boxes,
    get_areas,
    get_centers,
    get_sizes,
)
from fgbr_cli.geometry.transforms import resize_image
from fgbr_cli.settings.adapt import CascadeSettings
from fgbr_cli.settings.classes import PERSON, TWO_WHEELERS
from fgbr_cli.structures import Array, Size
from fgbr_cli.training.adapt.boosting import train_stage
from fgbr_cli.training.adapt.confidence import fit_platt_scaling
from fgbr_cli.training.adapt.mining import MinedFrame
from fgbr_cli.training.adapt.positives import find_matched_boxes
from fgbr_cli.training.adapt.segments import sample_evenly

_UNSCALED = PlattScaling(-1, 0)
_MIN_RIDER_IOA = 0.3  # of a person with a two-wheeler


@dataclass(frozen=True)
class TrainingImage:
    """Boxes are in pixels of the channels."""

    channels: Array
    boxes: Array  # of the objects in the foreground
    ignored: Array  # which give neither positives nor negatives
    lighting: Array  # as from `measure_lighting`


def load_training_images(
    frames: Sequence[MinedFrame], snapshot_size: Size, size: Size, settings: CascadeSettings
) -> list[TrainingImage]:
    """Return each frame at `size`, and a flipped copy whose foreground has another contrast."""
    random, images = np.random.default_rng(0), []
    scale = np.tile(np.divide(size, snapshot_size, dtype=np.float32), 2)
    for frame in sample_evenly(frames, settings.max_frame_count):
        image, background = frame.snapshot.read_images()
        image = resize_image(image, (background.shape[1], background.shape[0]))
        foreground, lighting = cv2.absdiff(image, background), measure_lighting(background)
        # One box stands for a two-wheeler and its rider, as nested proposals are suppressed.
        boxes, labels = frame.objects.boxes * scale, frame.objects.labels
        ioas = compute_ioa(boxes[:, None], boxes[np.isin(labels, TWO_WHEELERS)])
        keep = (labels != PERSON) | (ioas.max(1, initial=0) < _MIN_RIDER_IOA)
        boxes = boxes[keep]
        is_positive = frame.is_moving[keep] & (get_sizes(boxes).min(1) >= settings.min_side)
        boxes, ignored = boxes[is_positive], np.vstack([boxes[~is_positive], frame.ignored * scale])
        channels = compute_channels(image, foreground, size)
        images.append(TrainingImage(channels, boxes, ignored, lighting))
        gain = settings.max_contrast_factor ** random.uniform(-1, 1)
        foreground = cv2.convertScaleAbs(foreground, alpha=gain)
        channels = compute_channels(cv2.flip(image, 1), cv2.flip(foreground, 1), size)
        boxes, ignored = flip_boxes(boxes, size[0]), flip_boxes(ignored, size[0])
        images.append(TrainingImage(channels, boxes, ignored, lighting))
    return images


def select_scan_size(
    frames: Sequence[MinedFrame], snapshot_size: Size, settings: CascadeSettings
) -> Size:
    """Return the smallest size that resolves all but the smallest tenth of the moving objects."""
    areas = np.concatenate([get_areas(frame.objects.boxes[frame.is_moving]) for frame in frames])
    zoom = settings.small_object_size / math.sqrt(np.quantile(areas, 0.1))
    low, high = np.sqrt(np.divide(settings.pixel_range, math.prod(snapshot_size)))
    zoom = min(max(zoom, low), high, 1, MAX_SIDE / max(snapshot_size))
    return round(snapshot_size[0] * zoom), round(snapshot_size[1] * zoom)


def select_shapes(boxes: Array, size: Size, settings: CascadeSettings) -> Array:
    """Return the window shapes, each with the rows in which the camera shows similar boxes."""
    step_count = math.log(max(size) / settings.min_side, settings.shape_step)
    sides = np.unique((settings.min_side * settings.shape_step ** np.arange(step_count)).round())
    low, high = np.log(settings.scale_range)
    log_sizes, centers, shapes = np.log(get_sizes(boxes)), get_centers(boxes)[:, 1], []
    for width in sides[sides <= size[0]]:
        for height in sides[sides <= size[1]]:
            x, y = (np.log([width, height]) - log_sizes).T
            is_similar = (low <= (x + y) / 2) & ((x + y) / 2 <= high)
            is_similar &= abs(x - y) <= math.log(settings.max_aspect_factor)
            if is_similar.sum() > settings.min_shape_fraction * len(boxes):
                first, last = np.quantile(centers[is_similar], (0.01, 0.99))
                tops = np.clip([first - height, last], 0, size[1] - height)
                shapes.append((width, height, *tops))
    return np.array(shapes, np.int32).reshape(-1, 4)


def generate_features(count: int, random: np.random.Generator) -> Array:
    """Return random edge, line and center-surround features, and means of one rectangle."""
    kinds, axes = random.integers(5, size=count), random.integers(2, size=(count, 1))
    is_split = (np.arange(2) == axes) | (kinds == 3)[:, None]
    part_counts = np.where(is_split, np.array([1, 2, 2, 3, 3])[kinds, None], 1)
    part_sizes = random.integers(1, GRID_CELLS // part_counts + 1)
    starts = random.integers(GRID_CELLS - part_sizes * part_counts + 1)
    # The second part, against the whole. With one part, the second rectangle is empty.
    inner_starts = starts + part_sizes * (part_counts > 1)
    ends = starts + part_sizes * part_counts * (kinds > 0)[:, None]
    channels = random.integers(CHANNEL_COUNT, size=(count, 1))
    rectangles = inner_starts, inner_starts + part_sizes, starts, ends
    return np.hstack([channels, *rectangles]).astype(np.int32)


def train_cascade(
    images: Sequence[TrainingImage],
    settings: CascadeSettings,
    on_stage: Callable[[], None] = lambda: None,
) -> Cascade:
    """Train stages, each on the false positives of those before it, until too few remain."""
    random, (height, width, _) = np.random.default_rng(0), images[0].channels.shape
    shapes = select_shapes(np.vstack([image.boxes for image in images]), (width, height), settings)
    if not len(shapes):
        raise FgbrError("the moving objects are too few or too small to train a cascade")
    grid = _limit_windows(WindowGrid((width, height), shapes), images, settings)
    stages: list[Stage] = []
    samplers = [_WindowSampler(grid, image, settings, random) for image in images]
    while len(stages) < settings.max_stage_count:
        all_positives = _sample_windows([each.positives for each in samplers], settings, random)
        all_negatives = _sample_windows([each.negatives for each in samplers], settings, random)
        counts = [sum(map(len, windows)) for windows in (all_positives, all_negatives)]
        if min(counts) < settings.min_sample_count:
            break
        features = generate_features(settings.feature_count, random)
        table, positives, negatives = grid.scale_features(features), [], []
        for image, *windows in zip(images, all_positives, all_negatives, strict=True):
            integral = grid.compute_integral(image.channels)
            positives.append(grid.compute_features(integral, windows[0], table))
            negatives.append(grid.compute_features(integral, windows[1], table))
        stage = train_stage(features, np.vstack(positives), np.vstack(negatives), settings, random)
        stages.append(stage)
        table = grid.scale_features(stage.features)
        for sampler in samplers:
            sampler.apply_stage(stage, table)
        on_stage()
        negative_count = np.mean([len(sampler.negatives) for sampler in samplers])
        feature_count = sum(len(each.stumps) for each in stages)
        if (
            negative_count <= settings.target_negative_count
            or feature_count >= settings.max_feature_count
        ):
            break
    if not stages:
        raise FgbrError("the moving objects are too few or too small to train a cascade")
    lightings = np.array([image.lighting for image in images])
    factor, margin = settings.max_lighting_factor, settings.lighting_margin
    lighting = np.array([lightings.min(0) / factor - margin, lightings.max(0) * factor + margin])
    scaling = _fit_scaling(Cascade(grid, stages, _UNSCALED, lighting), images)
    return Cascade(grid, stages, scaling, lighting)


def _limit_windows(
    grid: WindowGrid, images: Sequence[TrainingImage], settings: CascadeSettings
) -> WindowGrid:
    """Drop the shapes that have the most foreground windows for each object that they fit."""
    window_counts, sample = np.zeros(len(grid.shapes)), sample_evenly(images, 24)
    for image in sample:
        windows = grid.find_foreground_windows(grid.compute_integral(image.channels))
        window_counts += np.bincount(windows[:, 0], minlength=len(grid.shapes)) / len(sample)
    sizes = get_sizes(np.vstack([image.boxes for image in images]))
    is_fit = abs(np.log(grid.shapes[:, None, :2] / sizes)).sum(-1) < -np.log(
        settings.min_positive_iou
    )
    order = np.argsort(window_counts / (is_fit.sum(1) + 1), kind="stable")
    count = max(1, np.searchsorted(window_counts[order].cumsum(), settings.max_window_count))
    return WindowGrid(grid.size, grid.shapes[np.sort(order[:count])])


class _WindowSampler:
    """One image's positive and negative windows that have passed every stage so far."""

    def __init__(
        self,
        grid: WindowGrid,
        image: TrainingImage,
        settings: CascadeSettings,
        random: np.random.Generator,
    ) -> None:
        self._grid, self._image = grid, image
        windows = grid.find_foreground_windows(grid.compute_integral(image.channels))
        boxes = grid.get_boxes(windows)
        is_negative, positive_rows = np.ones(len(windows), bool), [np.zeros(0, int)]
        for index, box in enumerate(np.vstack([image.boxes, image.ignored])):
            rows = np.flatnonzero((boxes[:, 0] < box[2]) & (boxes[:, 2] > box[0]))
            ious = compute_iou(boxes[rows], box)
            is_negative[rows[ious >= settings.max_negative_iou]] = False
            if index < len(image.boxes):
                rows = random.permutation(rows[ious >= settings.min_positive_iou])
                positive_rows.append(rows[: settings.max_windows_per_object])
        self.positives, self.negatives = (
            windows[np.concatenate(positive_rows)],
            windows[is_negative],
        )

    def apply_stage(self, stage: Stage, table: FeatureTable) -> None:
        integral = self._grid.compute_integral(self._image.channels)
        self.positives, self.negatives = (
            windows[self._grid.run_stage(integral, windows, table, stage.stumps) >= stage.theta]
            for windows in (self.positives, self.negatives)
        )


def _sample_windows(
    all_windows: Sequence[Array], settings: CascadeSettings, random: np.random.Generator
) -> list[Array]:
    """Return about `settings.sample_count` of the windows of all images."""
    fraction = min(1, settings.sample_count / max(1, sum(map(len, all_windows))))
    return [
        windows[random.choice(len(windows), random.binomial(len(windows), fraction), False)]
        for windows in all_windows
    ]


def _fit_scaling(cascade: Cascade, images: Sequence[TrainingImage]) -> PlattScaling:
    all_alphas, all_matches = [], []
    for image in images:
        boxes, alphas = cascade.scan_channels(image.channels)
        is_matched = find_matched_boxes(boxes, image.boxes, 0.5)
        is_scored = is_matched | ~find_matched_boxes(boxes, image.ignored, 0.5)
        all_alphas.append(alphas[is_scored])
        all_matches.append(is_matched[is_scored])
    return fit_platt_scaling(np.concatenate(all_alphas), np.concatenate(all_matches), 1)
