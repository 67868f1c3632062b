"""The motion state of one object: its path, its heading and whether it has moved.

Boxes are sequences of plain floats: a frame has too few for NumPy to repay the cost of a call.
"""

import math
from itertools import pairwise

from fgbr_cli.geometry.scalars import Box, compute_displacement
from fgbr_cli.scene.layout import Point
from fgbr_cli.settings.analysis import MotionSettings
from fgbr_cli.structures import Size

Sample = tuple[float, Box]  # time and box

_HEADING_DISTANCE = 0.5  # sizes over which the heading at the end of a track is measured
_TRUNCATION_MARGIN = 0.02  # fraction of a box's side; detectors stop short of the frame's edge


class MotionState:
    """Every rule that decides whether a crossing counts uses distances, never elapsed time.

    That makes time-lapse video, low frame rates and duplicated frames no special case.
    """

    def __init__(
        self, box: Box, time: float, frame_size: Size | None, anchor: str, settings: MotionSettings
    ) -> None:
        self.first_box = self.box = box
        self._reference_box = box  # from which displacement is measured
        self.first_time = self.time = time
        self.size = get_box_size(box)
        self.interval = 0.0  # seconds between the last two boxes
        self.has_moved = False
        self.samples: list[Sample] = [(time, box)]  # spaced by distance, and bounded in number
        self.initial_rest_anchor: Point | None = None  # its mean position, if it began stationary
        self._frame_size, self._settings = frame_size, settings
        self._is_bottom_anchored = anchor == "bottom"
        self._sample_spacing = settings.sample_spacing
        self._last_step = box, box, 1  # two boxes and the frames between, at the latest sample
        self._was_displaced = False
        self._older = self._newer = self._rest = (time, box)
        self.anchor = self.get_anchor(box)
        self._rest_sums = [*self.anchor, 1.0]  # x, y and the number of points

    def update(self, box: Box, time: float, frame_step: int, person_score: float) -> None:
        """Add a box that is `frame_step` frames after the last.

        `person_score` is the track's mean score if the box is a person's, and otherwise 0.
        """
        settings, previous_box = self._settings, self.box
        self.box, self.interval, self.time = box, time - self.time, time
        self.size = size = get_box_size(box)
        self.anchor = self.get_anchor(box)
        if _is_shifted(box, self.samples[-1][1], self._sample_spacing * size):
            self._last_step = previous_box, box, frame_step
            self.samples.append((time, box))
            if len(self.samples) >= settings.max_sample_count:
                del self.samples[1:-1:2]
                self._sample_spacing *= 2
        if time - self._newer[0] >= settings.velocity_seconds:
            self._older, self._newer = self._newer, (time, box)
            self._update_rest_position()
        elif self.is_stationary and _is_shifted(box, self._rest[1], size):
            self._update_rest_position()  # it may be gone before the next regular update
        if not self.has_moved:
            self._detect_motion(person_score)

    def ignore_jump(self, box: Box) -> None:
        """Exclude the step to a new track's first `box` from motion, as a pan may cause it."""
        edges = zip(self._reference_box, self.box, box, strict=True)
        self._reference_box = [reference + new - old for reference, old, new in edges]

    @property
    def is_stationary(self) -> bool:
        return self.time - self._rest[0] >= self._settings.stationary_seconds

    @property
    def rest_anchor(self) -> Point:
        """The mean anchor since the object stopped, which box jitter does not affect."""
        x, y, point_count = self._rest_sums
        return x / point_count, y / point_count

    @property
    def approach(self) -> float:
        """The recent growth in height plus the descent of the feet, in sizes."""
        old, new = self._older[1], self.box
        return (2 * (new[3] - old[3]) - (new[1] - old[1])) / self.size

    def get_anchor(self, box: Box) -> Point:
        return (box[0] + box[2]) / 2, box[3] if self._is_bottom_anchored else (box[1] + box[3]) / 2

    def get_path(self) -> list[Sample]:
        """Return the samples, ending with the latest box."""
        is_sampled = self.samples[-1][0] == self.time
        return self.samples if is_sampled else [*self.samples, (self.time, self.box)]

    def has_moved_directly(self, is_person: bool) -> bool:
        """Return whether the whole track goes one way, however short it is.

        Vegetation and box jitter oscillate, so their net distance is a small part of their path.
        """
        settings, boxes = self._settings, [box for _, box in self.get_path()]
        path_length = sum(math.dist(*pair) for pair in pairwise(boxes))
        if len(boxes) < 3 or math.dist(boxes[0], boxes[-1]) < settings.min_directness * path_length:
            return False
        displacement = self._get_displacement(is_person)
        if not is_person:
            return displacement >= settings.min_displacement
        return displacement >= settings.direct_displacement or _has_scaled(
            self._reference_box, self.box, settings.direct_scale_change
        )

    def get_prediction_error(self, box: Box, time: float) -> float:
        """Return the distance of `box` from the object's predicted box at `time`, in sizes."""
        older_time, older_box = self._older
        factor = 0.0
        if not self.is_stationary and self.time > older_time:
            factor = (time - self.time) / (self.time - older_time)
        edges = zip(older_box, self.box, strict=True)
        return (
            get_edge_distance(box, [new + factor * (new - old) for old, new in edges]) / self.size
        )

    def is_exiting(self) -> bool:
        """Return whether the frame truncates the box on a side toward which it is moving."""
        if self._frame_size is None:
            return False
        left, top, right, bottom = find_truncated_edges(self.box, self._frame_size)
        dx, dy = _get_center_shift(self._older[1], self.box)
        return (left if dx < 0 else right) or (top if dy < 0 else bottom)

    def find_entry_point(self) -> Point | None:
        """Return where the anchor entered the frame, if the track starts at its edge."""
        return self._extrapolate_to_edge(self.first_box, self.box)

    def find_exit_point(self) -> Point | None:
        """Return where the anchor left the frame, if the track ends at its edge."""
        if self.is_stationary:
            return None
        for _, box in reversed(self.samples):
            if math.hypot(*_get_center_shift(box, self.box)) >= _HEADING_DISTANCE * self.size:
                break
        return self._extrapolate_to_edge(self.box, box)

    def _detect_motion(self, person_score: float) -> None:
        settings = self._settings
        is_displaced = False
        # Most frames of a stationary object end here: no threshold is within reach of its edges.
        if _is_shifted(self._reference_box, self.box, settings.sample_spacing * self.size):
            displacement = self._get_displacement(person_score > 0)
            is_person = person_score >= settings.person_score
            scale_change = settings.person_scale_change if is_person else settings.min_scale_change
            is_displaced = displacement >= settings.min_displacement or _has_scaled(
                self._reference_box, self.box, scale_change
            )
            self.has_moved = (
                is_displaced and self._was_displaced
            ) or displacement >= settings.instant_displacement
        self._was_displaced = is_displaced

    def _get_displacement(self, is_person: bool) -> float:
        """Return the displacement from the reference box, in sizes.

        A person's edge that the frame truncates is taken to move with the opposite edge, and a
        box that fills much of the frame is measured as a smaller one.
        """
        start, end = list(self._reference_box), self.box
        if self._frame_size is None:
            return compute_displacement(start, end)
        if is_person:
            were_truncated = find_truncated_edges(start, self._frame_size)
            for index, is_truncated in enumerate(find_truncated_edges(end, self._frame_size)):
                if is_truncated and were_truncated[index]:
                    start[index] = end[index] - (end[index - 2] - self._reference_box[index - 2])
        max_size = self._settings.max_size_fraction * math.sqrt(math.prod(self._frame_size))
        return compute_displacement(start, end) * max(self.size / max_size, 1.0)

    def _update_rest_position(self) -> None:
        x, y = self.anchor
        rest_time, rest_box = self._rest
        if not _is_shifted(self.box, rest_box, self._settings.stationary_radius * self.size):
            sum_x, sum_y, point_count = self._rest_sums
            self._rest_sums = [sum_x + x, sum_y + y, point_count + 1]
            return
        if rest_time == self.first_time and self.is_stationary:
            self.initial_rest_anchor = self.rest_anchor
        self._rest, self._rest_sums = (self.time, self.box), [x, y, 1.0]

    def _extrapolate_to_edge(self, box: Box, inner_box: Box) -> Point | None:
        """Move the anchor of `box` away from `inner_box` to the frame's edge, if that is near.

        Detectors lose an object that is half out of the frame before its anchor reaches a line
        near the edge, and at a low frame rate it is last seen up to one step from the edge.
        """
        if self._frame_size is None:
            return None
        (x, y), (dx, dy) = self.get_anchor(box), _get_center_shift(inner_box, box)
        width, height = self._frame_size
        factor = min(
            ((width if dx > 0 else 0) - x) / dx if dx else math.inf,
            ((height if dy > 0 else 0) - y) / dy if dy else math.inf,
        )
        if not 0 < factor < math.inf:
            return None
        x, y = x + dx * factor, y + dy * factor
        old_box, new_box, frame_step = self._last_step
        step_length = get_edge_distance(old_box, new_box) / max(frame_step, 1)
        margin = self._settings.edge_margin * get_box_size(box) + step_length
        is_near = (
            box[0] - margin <= x <= box[2] + margin and box[1] - margin <= y <= box[3] + margin
        )
        return (x, y) if is_near else None


def get_box_size(box: Box) -> float:
    return math.sqrt(abs((box[2] - box[0]) * (box[3] - box[1]))) or 1.0


def get_edge_distance(a: Box, b: Box) -> float:
    """Return the largest distance between corresponding edges, in pixels."""
    return max(abs(a[0] - b[0]), abs(a[1] - b[1]), abs(a[2] - b[2]), abs(a[3] - b[3]))


def find_truncated_edges(box: Box, frame_size: Size) -> tuple[bool, bool, bool, bool]:
    """Return whether the frame cuts off the left, top, right and bottom of `box`."""
    x1, y1, x2, y2 = box
    margin_x, margin_y = 1 + _TRUNCATION_MARGIN * (x2 - x1), 1 + _TRUNCATION_MARGIN * (y2 - y1)
    width, height = frame_size
    return x1 < margin_x, y1 < margin_y, x2 > width - margin_x, y2 > height - margin_y


def _is_shifted(a: Box, b: Box, distance: float) -> bool:
    """Return whether `get_edge_distance` is at least `distance`, without computing it."""
    return not (
        -distance < a[0] - b[0] < distance
        and -distance < a[1] - b[1] < distance
        and -distance < a[2] - b[2] < distance
        and -distance < a[3] - b[3] < distance
    )


def _get_center_shift(old: Box, new: Box) -> Point:
    return (new[0] + new[2] - old[0] - old[2]) / 2, (new[1] + new[3] - old[1] - old[3]) / 2


def _has_scaled(old: Box, new: Box, factor: float) -> bool:
    """Return whether the box grew, or shrank, by `factor` in both width and height."""
    w1, h1, w2, h2 = old[2] - old[0], old[3] - old[1], new[2] - new[0], new[3] - new[1]
    return (w2 > factor * w1 and h2 > factor * h1) or (w1 > factor * w2 and h1 > factor * h2)
