"""Scenes with known masks for the background tests, built on a real image of a campus."""

from functools import cache

import av
import cv2
import numpy as np
from videos import SAMPLE

from fgbr_cli.background.subtractor import Subtractor
from fgbr_cli.settings.background import SubtractionSettings
from fgbr_cli.structures import Frame
from fgbr_cli.video.picture import DecodedPicture

SIZE = (192, 144)


@cache
def _read_first_frame():
    with av.open(str(SAMPLE)) as container:
        return next(container.decode(video=0)).to_ndarray(format="rgb24")


def create_campus(size=SIZE):
    return cv2.resize(_read_first_frame(), size, interpolation=cv2.INTER_AREA)


def create_other_view(size=SIZE):
    return np.ascontiguousarray(create_campus(size)[::-1, ::-1, ::-1])


def get_car_box(time, speed=30, stop_time=np.inf):
    """Return a box that enters from the left at time 0."""
    left = round(min(time, stop_time) * speed) - 36
    return left, 88, left + 36, 108


def draw_car(image, box):
    """Return the image and the true mask. The car is blue, with a dark window."""
    left, top, right, bottom = box
    image, truth = image.copy(), np.zeros(image.shape[:2], np.uint8)
    for canvas, color in ((image, (40, 70, 200)), (truth, 255)):
        cv2.rectangle(canvas, (left, top), (right - 1, bottom - 1), color, -1)
    cv2.rectangle(image, (left + 8, top + 4), (right - 9, top + 9), (20, 20, 30), -1)
    return image, truth > 0


@cache
def _create_noise(shape):
    return np.random.default_rng(0).normal(0, 2, np.prod(shape) + 10_007).astype(np.float32)


def add_noise(image, time):
    start = round(time * 1000) * 7919 % 10_007
    noise = _create_noise(image.shape)[start : start + image.size].reshape(image.shape)
    return cv2.convertScaleAbs(np.maximum(image + noise, 0))


def shift_image(image, dx, dy):
    matrix = np.array([[1.0, 0, dx], [0, 1, dy]])
    return cv2.warpAffine(
        image, matrix, image.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT
    )


def run_subtractor(
    render, seconds, fps=10, *, start_seconds=2.0, detect=None, detailed=False, damaged_times=()
):
    """Return {time: Subtraction} for the images `render(time)` and the boxes `detect(time)`."""

    def create_frame(index):
        time = index / fps
        picture = DecodedPicture.from_array(add_noise(render(time), time))
        return Frame(index + 1, time, picture, time in damaged_times)

    indices = np.unique(np.linspace(0, start_seconds * fps, 11).astype(int)).tolist()
    initial_frames = list(map(create_frame, indices))
    detections = detect and [detect(frame.time) for frame in initial_frames]
    size = initial_frames[0].picture.size
    subtractor = Subtractor(initial_frames, size, SubtractionSettings(), detections, detailed)
    frames = map(create_frame, range(round(seconds * fps)))
    return {frame.time: subtractor.update(frame, detect and detect(frame.time)) for frame in frames}


def compute_f_measure(results, get_truth, start=0.0, end=np.inf):
    pairs = [(r.mask > 0, get_truth(time)) for time, r in results.items() if start <= time < end]
    predicted, expected = np.array(pairs).swapaxes(0, 1)
    return 2 * (predicted & expected).sum() / (predicted.sum() + expected.sum())


def compute_max_foreground(results, start=0.0, end=np.inf):
    """Return the largest fraction of a frame that is foreground."""
    return max((r.mask > 0).mean() for time, r in results.items() if start <= time < end)
