"""The review on a study's page: each counted object and its thumbnail."""

from collections import defaultdict
from collections.abc import Sequence

from fgbr_cli.analysis.cameras import CameraTimeline
from fgbr_cli.analysis.corrections import Corrections
from fgbr_cli.analysis.counting import CountedObject, Counts
from fgbr_cli.analysis.recording_video import create_span_finder
from fgbr_cli.analysis.study.cells import describe_route
from fgbr_cli.analysis.study.sheets import locate_in_file
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.reporting.clips import decode_frames_at
from fgbr_cli.reporting.study import Review, ReviewObject
from fgbr_cli.reporting.thumbnails import render_thumbnail
from fgbr_cli.settings.analysis import SPEED_SYMBOLS, SPEED_UNITS
from fgbr_cli.settings.classes import CLASSES
from fgbr_cli.settings.study import StudySettings
from fgbr_cli.timestamps.clock import format_offset
from fgbr_cli.video.images import encode_image

_THUMBNAIL_QUALITY = 70


def build_review(
    survey: Survey,
    counts: Counts,
    corrections: Corrections,
    settings: StudySettings,
    failures: list[str],
) -> Review:
    rows_by_id: dict[str, list[CountedObject]] = defaultdict(list)
    for counted in counts.objects:
        rows_by_id[counted.object_id].append(counted)
    objects = sorted((rows[0] for rows in rows_by_id.values()), key=lambda each: each.confidence)
    thumbnails = _render_thumbnails(survey, objects[: settings.max_thumbnails], settings, failures)
    factor, symbol = SPEED_UNITS[settings.speed_unit], SPEED_SYMBOLS[settings.speed_unit]
    entries = []
    for counted in objects:
        file_name, offset = locate_in_file(counted)
        entries.append(
            ReviewObject(
                counted.object_id,
                counted.detected_label,
                counted.confidence,
                "\n".join([describe_route(r.kind, r.route) for r in rows_by_id[counted.object_id]]),
                counted.camera.format_time(counted.time // 1, 0),
                "" if counted.speed_kmh is None else f"{counted.speed_kmh * factor:.0f} {symbol}",
                counted.camera.name if len(counts.lines) > 1 else "",
                file_name,
                format_offset(offset, 1),
                thumbnails.get(counted.object_id),
            )
        )
    # The page saves earlier corrections with new ones, also those of objects that it does not list.
    applied = {}
    for object_id in corrections.row_numbers:
        label = "".join(corrections.labels.get(object_id, ())[-1:])
        if rows := rows_by_id.get(object_id):
            label = rows[0].label if rows[0].label != rows[0].detected_label else ""
        if label or object_id in corrections.rejected_ids:
            applied[object_id] = label, object_id in corrections.rejected_ids
    return Review(entries, CLASSES, applied)


def _render_thumbnails(
    survey: Survey, objects: Sequence[CountedObject], settings: StudySettings, failures: list[str]
) -> dict[str, bytes]:
    """Return a JPEG of the best view of each object whose video is readable, by object id."""
    objects_by_camera: dict[CameraTimeline, list[CountedObject]] = defaultdict(list)
    for counted in objects:
        objects_by_camera[counted.camera].append(counted)
    thumbnails = {}
    with survey.progress("thumbnails", len(objects)) as advance:
        for camera, camera_objects in objects_by_camera.items():
            times = [counted.best_view.time for counted in camera_objects]
            for index, picture in decode_frames_at(create_span_finder(camera), times, failures):
                counted = camera_objects[index]
                image = render_thumbnail(
                    picture.rgb(),
                    counted.best_view.box,
                    settings.thumbnail_size,
                    settings.thumbnail_context_scale,
                    settings.thumbnail_max_zoom,
                )
                thumbnails[counted.object_id] = encode_image(image, ".jpg", _THUMBNAIL_QUALITY)
                advance()
    return thumbnails
