"""Defaults and limits of traffic studies and of the scene editor."""

from dataclasses import dataclass


@dataclass(frozen=True)
class StudySettings:
    title: str = "Traffic study"
    speed_unit: str = "kmh"  # a key of SPEED_UNITS
    min_peak_coverage: float = 0.9  # fraction of each quarter of a peak hour that must have video
    has_review: bool = True  # the page lists the counted objects for correction
    max_thumbnails: int = 3000  # for the least certain objects; about 5 kB each
    thumbnail_size: tuple[int, int] = (192, 144)  # pixels
    thumbnail_context_scale: float = 1.6  # a thumbnail spans this multiple of the object's box
    thumbnail_max_zoom: float = 3.0
    max_chart_panels: int = 12  # for the lines, and for the movements, of each camera
    max_listed_gaps: int = 20  # the longest ones
    max_page_cells: int = 300_000  # in one camera's tables by time; the workbook has no limit


@dataclass(frozen=True)
class EditorSettings:
    """The editor recounts a sample of the input after each edit, so the sample is bounded."""

    max_video_seconds: float = 120.0  # of video in which to detect, unless an end is given
    max_boxes: int = 40_000  # over all sampled trajectories
    max_drawn_trajectories: int = 400
    max_drawn_points: int = 40  # of each trajectory
