"""A directory of images, read as a video."""

import re
from collections.abc import Iterator
from pathlib import Path

from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.formats import IMAGE_SUFFIXES
from fgbr_cli.settings.video import MAX_FRAME_PIXELS, ReadingSettings
from fgbr_cli.storage.scanning import get_natural_sort_key
from fgbr_cli.structures import Array, Frame, Gap
from fgbr_cli.video.gaps import add_gap
from fgbr_cli.video.images import read_image
from fgbr_cli.video.picture import UPRIGHT, DecodedPicture

# A ZoneMinder event has its frames as captures, as a video or both, beside annotated copies
# (00012-analyse.jpg), snapshot.jpg, alarm.jpg and their thumbnails.
_ZONEMINDER_CAPTURE = re.compile(r"[0-9]+-capture\.jpg")
_ZONEMINDER_VIDEO = re.compile(r"[0-9]+-video(\.\w+)?\.(mp4|mkv|webm)")


def list_image_files(directory: Path) -> list[Path]:
    """Return the images that are frames, in order."""
    paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    frame_paths = [path for path in paths if _ZONEMINDER_CAPTURE.fullmatch(path.name)]
    if not frame_paths and not any(_ZONEMINDER_VIDEO.fullmatch(path.name) for path in paths):
        frame_paths = [path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES]
    return sorted(frame_paths, key=get_natural_sort_key)


def find_event_video(directory: Path) -> Path | None:
    """Return the video of a ZoneMinder event directory, which unlike its images has timestamps."""
    paths = [path for path in directory.iterdir() if _ZONEMINDER_VIDEO.fullmatch(path.name)]
    return paths[0] if len(paths) == 1 and paths[0].stat().st_size else None


class ImageDirectory:
    """Frame n is the n-th image, readable or not, so that frame numbers match label files."""

    def __init__(
        self, path: Path, fps: float | None, rotate: int, settings: ReadingSettings
    ) -> None:
        self.image_paths = list_image_files(path)
        if not self.image_paths:
            raise FgbrError(
                "the directory has no images; for recordings, name one or use fgbr batch", path=path
            )
        self.fps = fps or settings.default_fps
        self.is_fps_assumed = fps is None
        self.duration: float | None = len(self.image_paths) / self.fps
        self.origin: float | None = None
        self.gaps: list[Gap] = []
        self.read_count = 0
        self.tags: dict[str, str] = {}
        _, image = next(self._read_images(0), (0, None))
        if image is None:
            raise FgbrError(
                f"no image is readable and within {MAX_FRAME_PIXELS:,} pixels", path=path
            )
        self._orientation = UPRIGHT.rotate_clockwise(rotate)
        self.size = self._orientation.transform_size((image.shape[1], image.shape[0]))
        self.first_picture = self._build_picture(image)

    def close(self) -> None:
        """Do nothing: no file stays open between images."""

    def read_frames(self, start: float = 0.0) -> Iterator[Frame]:
        for index, image in self._read_images(int(start * self.fps)):
            yield Frame(index + 1, round(index / self.fps, 6), self._build_picture(image))

    def _build_picture(self, image: Array) -> DecodedPicture:
        return DecodedPicture(DecodedPicture.from_array(image).stored, self.size, self._orientation)

    def _read_images(self, first_index: int) -> Iterator[tuple[int, Array]]:
        for index, path in enumerate(self.image_paths[first_index:], first_index):
            self.read_count += 1
            try:
                yield index, read_image(path)
            except (FgbrError, OSError):
                reason = f"{path.name} is not a readable image"
                add_gap(self.gaps, index / self.fps, (index + 1) / self.fps, reason)
