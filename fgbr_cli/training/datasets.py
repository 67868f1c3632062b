"""Labelled images with their BS-RNN backgrounds, computed in time order and cached as JPEG."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fgbr_cli.background.model import BackgroundModel
from fgbr_cli.detection.anchors import compute_input_size
from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.engine import count_usable_cores
from fgbr_cli.settings.background import BackgroundSettings
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.training import Recipe
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory, save_json
from fgbr_cli.structures import Array, Detections, Frame, LabelledFrame, Labels, Size
from fgbr_cli.video.images import save_image
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.sources import sample_frames

MAX_ZOOM = 1.35  # size of a stored image relative to the first stage's input


@dataclass(frozen=True)
class Example:
    image: Path
    background: Path | None  # None for a still, whose foreground is blank
    truth: LabelledFrame
    size: Size | None  # that the boxes refer to; None is the size of the image file
    classes: tuple[str, ...]  # labelled wherever they appear
    source: Path  # the label file
    time: float = 0  # seconds into the video

    @property
    def stage_labels(self) -> Array:
        """The objects' indices into STAGE_CLASSES, where a van is a car."""
        labels = self.truth.objects.labels
        return np.where(labels == CLASSES.index("van"), CLASSES.index("car"), labels)


def build_examples(
    label_sets: Sequence[Labels],
    recipe: Recipe,
    rho: Array | None = None,
    on_set: Callable[[], None] = lambda: None,
) -> list[Example]:
    """Return one example for each labelled frame, calling `on_set` after each label set."""

    def build_set(labels: Labels) -> list[Example]:
        is_video = labels.video_path is not None
        examples = list(_iter_frames(labels, recipe, rho) if is_video else _iter_stills(labels))
        on_set()
        return examples

    with ThreadPoolExecutor(count_usable_cores()) as executor:
        return [example for examples in executor.map(build_set, label_sets) for example in examples]


def get_stored_size(size: Size, recipe: Recipe) -> Size:
    """Return the size at which training keeps an image of `size`."""
    zoom = min(1, MAX_ZOOM * (recipe.pixels / (size[0] * size[1])) ** 0.5)
    return max(2, round(size[0] * zoom)), max(2, round(size[1] * zoom))


def _iter_stills(labels: Labels) -> Iterator[Example]:
    for truth in labels.frames.values():
        if truth.image is None:
            raise FgbrError(
                "cannot find the video or images that it labels; put them beside it, with its name",
                path=labels.path,
            )
        yield Example(truth.image, None, truth, None, labels.classes, labels.path)


def _iter_frames(labels: Labels, recipe: Recipe, rho: Array | None) -> Iterator[Example]:
    assert labels.video_path is not None
    settings = BackgroundSettings()
    rho_values = None if rho is None else rho.tolist()
    key = compute_cache_key(labels.video_path, labels.path, recipe.pixels, rho_values, settings)
    directory = get_cache_directory("training") / key
    with VideoReader(labels.video_path, fps=labels.fps, rotate=labels.rotate) as video:
        size = video.source.size
        if not (index_path := directory / "times.json").exists():
            directory.mkdir(exist_ok=True)
            times = []
            for frame, background in iter_backgrounds(
                video,
                recipe,
                rho,
                lambda frame: frame.number in labels.frames,
                # As in the paper, the true boxes are fed back in place of detections.
                lambda frame, _: labels.frames[frame.number].objects,
                last_number=max(labels.frames, default=0),
            ):
                image = frame.picture.rgb(get_stored_size(size, recipe))
                save_image(directory / f"{frame.number}.jpg", image)
                save_image(directory / f"{frame.number}-background.jpg", background)
                times.append((frame.number, frame.time))
            save_json(index_path, times)
    # JSON, because np.load's header parser is not thread-safe on Python 3.11.
    for number, time in json.loads(index_path.read_bytes()):
        paths = directory / f"{number}.jpg", directory / f"{number}-background.jpg"
        yield Example(*paths, labels.frames[number], size, labels.classes, labels.path, time)


def iter_backgrounds(
    video: VideoReader,
    recipe: Recipe,
    rho: Array | None,
    is_selected: Callable[[Frame], bool],
    get_objects: Callable[[Frame, Array], Detections],
    last_number: float = math.inf,
) -> Iterator[tuple[Frame, Array]]:
    """Yield the selected frames up to `last_number`, with the backgrounds that detection computes.

    `get_objects` returns the boxes to feed back for a selected frame and its background.
    """
    settings = BackgroundSettings()
    size = compute_input_size(video.source.size, recipe.pixels, recipe)
    initial_frames = sample_frames(video, settings.start_seconds, settings.start_count)
    initial_images = [frame.picture.rgb(size) for frame in initial_frames]
    model = BackgroundModel(initial_images, settings, rho, source_size=video.source.size)
    for frame in video:
        if (selected := is_selected(frame)) or model.is_update_scheduled(frame.time):
            background = model.update(frame.picture.rgb(size), frame.time, frame.damaged)
        if selected:
            model.feed_back(get_objects(frame, background), frame.time, model.tau)
            yield frame, background
        if frame.number >= last_number:
            return
