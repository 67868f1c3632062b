"""Recognizes a camera that is mounted sideways or upside down, in which most objects are missed."""

from collections import Counter
from collections.abc import Callable

import cv2
import numpy as np

from fgbr_cli.detection.detector import Detector
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.detection import OrientationSettings
from fgbr_cli.structures import Array, Detections, Size
from fgbr_cli.video.picture import DecodedPicture

_FIRST_SAMPLE = 4  # the number of the first detection frame that is sampled; one is not enough


class OrientationCheck:
    """Compares confident detections at each rotation, until the upright view has enough of them.

    It samples the detection frames at doubling intervals, so its cost is logarithmic.
    """

    def __init__(
        self, create_detector: Callable[[Size], Detector], path: str, settings: OrientationSettings
    ) -> None:
        self._create_detector, self._path, self._settings = create_detector, path, settings
        self._counts: Counter[int] = Counter()  # by degrees clockwise
        self._frame_count = self._upright_count = 0

    def check_frame(self, image: Array, detections: Detections) -> None:
        """Take a detection frame. Raise `FgbrError` if another rotation is clearly right."""
        settings = self._settings
        self._frame_count += 1
        self._upright_count += self._count_confident(detections)
        is_sampled = self._frame_count >= _FIRST_SAMPLE and self._frame_count.bit_count() == 1
        if not is_sampled or self._upright_count >= settings.upright_rate * self._frame_count:
            return
        for degrees in 0, 90, 180, 270:
            picture = DecodedPicture.from_array(_rotate_squares(image, degrees))
            detector = self._create_detector(picture.size)
            output = detector.detect(detector.prepare_input(picture))
            self._counts[degrees] += self._count_confident(output.detections)
        (degrees, count), (_, rival_count) = self._counts.most_common(2)
        min_count = max(settings.min_ratio * (self._counts[0] + 1), 2 * rival_count)
        if count >= max(min_count, settings.min_count) and self._frame_count > _FIRST_SAMPLE:
            message = f"the video is not upright; rotate it by {degrees} degrees clockwise"
            raise FgbrError(message, path=self._path, parameter="rotate")

    def _count_confident(self, detections: Detections) -> int:
        return int((detections.scores >= self._settings.min_score).sum())


def _rotate_squares(image: Array, degrees: int) -> Array:
    """Return squares of `image` side by side, each rotated clockwise.

    The result has the shape of `image`, since the engine takes long to prepare another one.
    """
    height, width, _ = image.shape
    if height > width:
        return _rotate_squares(image.swapaxes(0, 1), -degrees).swapaxes(0, 1)
    count = round(width / height)
    side, result = min(height, width // count), np.zeros_like(image)
    for index in range(count):
        left = (width - height) * index // (count - 1) if count > 1 else (width - height) // 2
        square = np.rot90(image[:, left : left + height], -degrees // 90)
        result[:side, index * side : (index + 1) * side] = cv2.resize(square, (side, side))
    return result
