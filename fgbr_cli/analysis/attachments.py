"""Evidence that two tracks are one object: a rider and a two-wheeler, or a tractor and a trailer.

The rider or the tractor is the part, and the other track is its vehicle.
"""

from dataclasses import dataclass

from fgbr_cli.analysis.motion import get_box_size
from fgbr_cli.geometry.scalars import Box, compute_displacement
from fgbr_cli.settings.analysis import AttachmentSettings

_HEAD_MARGIN = 0.2  # fraction of a two-wheeler's box that may be above a rider whom it includes
_FOOT_MARGIN = 0.1  # fraction of a two-wheeler's height by which its rider may extend below it
_COUPLING_GAP = 0.05  # sizes of a tractor between its box and the trailer's
_LEVEL_TOLERANCE = 0.25  # fraction of a tractor's height between its bottom edge and the trailer's


@dataclass(slots=True)
class Attachment:
    """The history of one part and one vehicle, from the first frame in which they touch."""

    is_rider: bool
    start_time: float
    first_boxes: tuple[Box, Box]  # the part's and the vehicle's
    end_time: float
    last_boxes: tuple[Box, Box]
    shared_frame_count: int  # frames that show both, attached or not
    attached_frame_count: int = 0
    overlap_sum: float = 0.0  # of the fraction of the part's box inside the vehicle's

    def add_attached_frame(self, part_box: Box, vehicle_box: Box, time: float) -> None:
        self.end_time, self.last_boxes = time, (part_box, vehicle_box)
        self.attached_frame_count += 1
        width, height = _get_intersection_size(part_box, vehicle_box)
        self.overlap_sum += max(width, 0) * max(height, 0) / get_box_size(part_box) ** 2

    def is_one_object(self, part_frame_count: int, settings: AttachmentSettings) -> bool:
        attached_fraction = self.attached_frame_count / self.shared_frame_count
        if self.is_rider:
            if attached_fraction < settings.rider_fraction:
                return False
            if self.attached_frame_count < settings.rider_track_fraction * part_frame_count:
                return self.is_long_ride(settings)
            return min(self._get_displacements()) >= settings.rider_displacement
        if attached_fraction < settings.trailer_fraction:
            return False
        # A long trailer that turns changes shape more than position, so only the tractor is tested.
        displacement, _ = self._get_displacements()
        if self.overlap_sum >= settings.trailer_overlap * self.attached_frame_count:
            return displacement >= settings.trailer_displacement
        return displacement >= settings.side_view_displacement and all(
            abs(tractor[3] - trailer[3]) <= _LEVEL_TOLERANCE * (tractor[3] - tractor[1])
            for tractor, trailer in (self.first_boxes, self.last_boxes)
        )

    def is_long_ride(self, settings: AttachmentSettings) -> bool:
        """Return whether the person rode between `start_time` and `end_time`, if at no other."""
        return self.is_rider and min(self._get_displacements()) >= settings.long_ride_displacement

    def _get_displacements(self) -> list[float]:
        return list(map(compute_displacement, self.first_boxes, self.last_boxes))


def is_riding(person: Box, two_wheeler: Box) -> bool:
    """The head is above the vehicle's box or in its top, and the feet are not in front of it."""
    left, top, right, bottom = two_wheeler
    return (
        left < (person[0] + person[2]) / 2 < right
        and person[1] < top + _HEAD_MARGIN * (bottom - top)
        and top < person[3] < bottom + _FOOT_MARGIN * (bottom - top)
    )


def is_coupled(tractor: Box, trailer: Box, settings: AttachmentSettings) -> bool:
    """The boxes touch, and differ in area as those of two trucks in a queue do not."""
    size = get_box_size(tractor)
    return (
        min(_get_intersection_size(tractor, trailer)) >= -_COUPLING_GAP * size
        and size**2 <= settings.max_tractor_area * get_box_size(trailer) ** 2
    )


def _get_intersection_size(a: Box, b: Box) -> tuple[float, float]:
    """A negative width or height is the gap between the boxes."""
    return min(a[2], b[2]) - max(a[0], b[0]), min(a[3], b[3]) - max(a[1], b[1])
