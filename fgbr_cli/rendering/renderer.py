"""Applies a list of annotators to the frames of a video, or to one image."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import tee
from pathlib import Path

import numpy as np

from fgbr_cli.rendering.annotators import Annotator, GridAnnotator, ShapeAnnotator
from fgbr_cli.rendering.drawing import WHITE, draw_text, paste_planes
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.rendering import OverlaySettings
from fgbr_cli.structures import Array, Detections, Frame, FrameResult, Size
from fgbr_cli.video.images import save_image
from fgbr_cli.video.picture import YuvImage, convert_to_yuv, round_size_to_even
from fgbr_cli.video.reader import VideoReader
from fgbr_cli.video.writer import VideoWriter

_AnnotatedFrame = tuple[Frame, Detections, YuvImage]
_PANEL_TITLES = "frame", "background", "foreground", "detections"


def render_video(
    video: VideoReader,
    results: Iterable[FrameResult],
    path: Path,
    annotators: Sequence[Annotator],
    settings: OverlaySettings,
    *,
    audio: bool = True,
    threads: int | None = None,
) -> None:
    """Write an H.264 MP4 with the timing of `video`.

    Args:
        video: The source of the size, frame rate and audio.
        results: One for each frame, with `frame` set: from `Pipeline.detect(video, pictures=True)`
            or `attach_detections`.
        path: The output file.
        annotators: Applied to each frame in this order.
        settings: With `panels`, the annotated frame is one of four panels.
        audio: Whether to copy the audio.
        threads: Encoder threads; None uses every core.
    """
    source_size = video.source.size
    size = _get_panel_size(source_size, settings) if settings.panels else source_size
    width, height = size = round_size_to_even(size)
    annotated = _annotate_frames(results, annotators, size, via_rgb=settings.panels)
    if settings.panels:
        annotated = _add_panels(annotated, source_size, settings.get_text_height(size))
        size = 2 * width, 2 * height
    with VideoWriter(path, size, video, audio=audio, threads=threads) as writer:
        for frame, _, image in annotated:
            writer.write(image, frame.time)


def attach_detections(
    frames: Iterable[Frame], saved_results: Iterable[FrameResult]
) -> Iterator[FrameResult]:
    """Yield each frame with the saved detections of the same frame number, if there are any."""
    remaining, empty = iter(saved_results), Detections.create()
    saved = next(remaining, None)
    for frame in frames:
        while saved is not None and saved.number < frame.number:
            saved = next(remaining, None)
        detections = saved.detections if saved and saved.number == frame.number else empty
        yield FrameResult(frame.number, frame.time, detections, frame)


def save_scene_preview(
    background: Array, layout: SceneLayout, path: Path, settings: OverlaySettings
) -> None:
    """Save the (h, w, 3) RGB `background` with a coordinate grid and the shapes of `layout`."""
    height, width = background.shape[:2]
    # Padded to even sides, not scaled, so that an image viewer shows the video's coordinates.
    size = round_size_to_even((width, height))
    padded = np.pad(background, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
    image = convert_to_yuv(padded, size)
    shapes = ShapeAnnotator(replace(layout, size=size), settings, directions=True)
    for annotator in (GridAnnotator(settings), shapes):
        annotator.annotate(image, FrameResult(1, 0.0, Detections.create()))
    save_image(path, image.rgb()[:height, :width])


def _annotate_frames(
    results: Iterable[FrameResult], annotators: Sequence[Annotator], size: Size, *, via_rgb: bool
) -> Iterator[_AnnotatedFrame]:
    """`via_rgb` gives the images the colour matrix of other panels, which come from RGB."""
    for result in results:
        assert result.frame is not None
        picture = result.frame.picture
        image = convert_to_yuv(picture.rgb(size) if via_rgb else picture, size)
        for annotator in annotators:
            annotator.annotate(image, result)
        yield result.frame, result.detections, image


def _get_panel_size(source_size: Size, settings: OverlaySettings) -> Size:
    width, height = source_size
    scale = min(max(0.5, settings.min_panel_width / width), 1)
    return max(1, round(width * scale)), max(1, round(height * scale))


def _add_panels(
    annotated_frames: Iterable[_AnnotatedFrame], source_size: Size, text_height: int
) -> Iterator[_AnnotatedFrame]:
    """Replace each image with a 2x2 grid: the frame, background, foreground and that image."""
    from fgbr_cli.background.subtractor import subtract_frames

    items, subtractor_input = tee(annotated_frames)
    detected_frames = ((frame, detections) for frame, detections, _ in subtractor_input)
    subtractions = subtract_frames(detected_frames, source_size, detailed=True)
    for subtraction, (frame, detections, annotated) in zip(subtractions, items, strict=True):
        width, height = size = annotated.size
        images = frame.picture.rgb(size), subtraction.background(), subtraction.residual()
        panels = [*(convert_to_yuv(image, size) for image in images), annotated]
        grid = YuvImage((2 * width, 2 * height), annotated.bt709)
        for index, (panel, title) in enumerate(zip(panels, _PANEL_TITLES, strict=True)):
            draw_text(panel, title, text_height, WHITE, (0, 0))
            paste_planes(grid, panel.planes, index % 2 * width // 2, index // 2 * height // 2)
        yield frame, detections, grid
