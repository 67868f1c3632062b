"""Settings for naming colours. The network in `tracking.colors` was fitted with these values."""

from dataclasses import dataclass

_Bounds = tuple[float, float, float, float]  # x1, y1, x2, y2 as fractions of a box


@dataclass(frozen=True)
class ColorSettings:
    body: _Bounds = (0.04, 0.02, 0.96, 0.94)
    upper_clothing: _Bounds = (0.15, 0.12, 0.85, 0.56)
    lower_clothing: _Bounds = (0.15, 0.5, 0.85, 0.9)
    foreground_threshold: int = 12  # gray levels of |x - u|
    min_foreground_fraction: float = 0.25  # of a region; below it, the object is in the background
    min_visibility: float = 0.25  # of the foreground; below it, occluded pixels are used too
    truncated_quality: float = 0.4  # factor for the evidence of a box at the frame's edge
    max_monochrome_chroma: float = 5.0  # gray levels, in 99% of a frame, without its tint
    max_monochrome_object_chroma: float = 12.0  # likewise, the mean of an object in such a frame
    max_cast: float = 0.4  # the largest white balance correction of a channel, as a log gain
    max_black_level: float = 30.0  # gray levels; limits the correction for haze
