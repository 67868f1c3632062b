"""Writes any of the outputs of background subtraction in one pass."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

from fgbr_cli.background.subtraction import Subtraction
from fgbr_cli.structures import Array
from fgbr_cli.video.images import save_image
from fgbr_cli.video.picture import YuvImage
from fgbr_cli.video.prefetch import prefetch
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.writer import VideoWriter

_BATCH_PIXELS, _MAX_BATCH_SIZE = 2_500_000, 16  # of the results passed between threads at once
_VIDEO_RENDERERS: dict[str, Callable[[Subtraction], Array | YuvImage]] = {
    "mask": lambda result: result.mask,
    "foreground": Subtraction.render_foreground,
    "residual": Subtraction.residual,
    "background": Subtraction.render_background,
}


def write_subtractions(
    video: VideoReader, results: Iterable[Subtraction], paths: Mapping[str, Path]
) -> None:
    """Write `results`, with the timing of `video`.

    Args:
        paths: by output. "mask", "foreground", "residual" and "background" are videos.
            "mask_directory" is created in CDnet's layout, and "background_image" is the last
            frame's background.
    """
    size, mask_directory = video.source.size, paths.get("mask_directory")
    if mask_directory:
        mask_directory.mkdir()
    batch_size = min(max(_BATCH_PIXELS // math.prod(size), 1), _MAX_BATCH_SIZE)
    with ExitStack() as stack:
        writers = {
            name: stack.enter_context(VideoWriter(path, size, video, lossless=name == "mask"))
            for name, path in paths.items()
            if name in _VIDEO_RENDERERS
        }
        # One thread segments the frames in order, while this one scales the finished results.
        for result in stack.enter_context(closing(prefetch(iter(results), batch_size))):
            for name, writer in writers.items():
                writer.write(_VIDEO_RENDERERS[name](result), result.frame.time)
            if mask_directory:
                save_image(mask_directory / f"bin{result.frame.number:06d}.png", result.mask)
    if "background_image" in paths:
        save_image(paths["background_image"], result.background())
