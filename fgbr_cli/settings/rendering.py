"""Defaults for overlays and redaction."""

from dataclasses import dataclass

from fgbr_cli.errors import FgbrError

REDACTION_MODES = ("blur", "remove")


@dataclass(frozen=True)
class OverlaySettings:
    trails: bool = False
    panels: bool = False  # frame, background, foreground and detections side by side
    boxes: bool = True  # draw boxes and their labels
    trail_seconds: float = 2.0
    text_height_fraction: float = 0.024  # of the image's shorter side
    min_text_height: int = 11  # pixels
    min_panel_width: int = 480  # pixels
    count_interval: float = 0.2  # seconds between updates of the running counts
    preview_seconds: float = 20.0  # the segment whose median is a scene preview's background
    preview_frame_count: int = 15  # frames sampled from that segment

    def get_text_height(self, size: tuple[int, int]) -> int:
        """The font size in pixels for an image of `size`."""
        return max(self.min_text_height, round(min(size) * self.text_height_fraction))


@dataclass(frozen=True)
class RedactionSettings:
    mode: str = "blur"
    keep_tracks: tuple[int, ...] = ()  # track ids that stay visible
    min_score: float = 0.05  # boxes from this score are hidden, whatever `conf` is
    confident_score: float = 0.3  # boxes from this score are hidden even inside a kept track's box
    box_margins: tuple[float, float] = (0.15, 0.08)  # on each side, as fractions of width, height
    grid_cells: int = 192  # along the frame's longer side; masks are computed on this grid
    foreground_margin: int = 2  # cells
    window_seconds: float = 0.2  # a frame hides what any frame this near in time hides
    track_padding_seconds: float = 1.0  # a track's first and last boxes are hidden for this long
    stationary_padding_seconds: float = 10.0  # likewise, for an object that never moved
    min_foreground_fraction: float = 0.1  # of a box; with less, its object is stationary
    min_displacement: float = 0.5  # box sizes; an object that moves less is stationary
    context_seconds: float = 1.0  # before and after a segment, in which every frame is analyzed
    context_interval: float = 0.5  # seconds between the frames that are analyzed beyond that
    duplicate_iou: float = 0.5  # a box this similar to a kept track's box is the same object
    blur_cells: float = 5.0  # the resolution that is left across the largest object
    max_blur_cells: int = 48  # and across the frame's shorter side
    max_blob_fraction: float = 0.6  # of that side; larger foreground is a crowd, or the light
    background_search_seconds: float = 120.0  # `remove` searches this long for a clear view

    def __post_init__(self) -> None:
        if self.mode not in REDACTION_MODES:
            raise FgbrError(f"mode must be one of {', '.join(REDACTION_MODES)}")
