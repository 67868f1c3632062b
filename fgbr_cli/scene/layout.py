"""Lines, zones, ignored regions and the ground plane, in the pixels of one camera."""

import math
from dataclasses import dataclass
from functools import cached_property

from fgbr_cli.geometry.homography import GroundPlane
from fgbr_cli.structures import Array, Size

Point = tuple[float, float]


@dataclass(frozen=True)
class Line:
    """A counting line. Its directions are left and right, or up and down, unless renamed."""

    name: str
    start: Point
    end: Point
    directions: tuple[str, str]  # of travel against `normal`, and along it

    @cached_property
    def normal(self) -> Point:
        """The unit vector across the line that points right, or down."""
        dx, dy = self.end[0] - self.start[0], self.end[1] - self.start[1]
        length = math.copysign(math.hypot(dx, dy), dy if abs(dy) >= abs(dx) else -dx)
        return dy / length, -dx / length


@dataclass(frozen=True)
class Zone:
    name: str
    points: Array  # (k, 2) float32


@dataclass(frozen=True)
class SceneLayout:
    """A `Scene` resolved for one camera and frame size."""

    size: Size | None  # None for result files that do not state it
    lines: tuple[Line, ...] = ()
    zones: tuple[Zone, ...] = ()
    ignored: tuple[Array, ...] = ()  # (k, 2) float32 polygons
    ground_plane: GroundPlane | None = None
    arms: tuple[Line | Zone, ...] = ()  # the origins and destinations of movements
    has_default_line_arms: bool = False  # the arms are the lines because nothing else names any


def compute_orientation(a: Point, b: Point, c: Point) -> float:
    """Return twice the signed area of the triangle `a`, `b`, `c`."""
    return (b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])


def segments_intersect(a: Point, b: Point, c: Point, d: Point) -> bool:
    """Return whether the segments `a`-`b` and `c`-`d` cross; touching is not enough."""
    return (
        compute_orientation(a, b, c) * compute_orientation(a, b, d) < 0
        and compute_orientation(c, d, a) * compute_orientation(c, d, b) < 0
    )
