"""The prose of a traffic study: the notices above its figures, and its method."""

import os
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from pathlib import Path

from fgbr_cli.analysis.corrections import Corrections
from fgbr_cli.analysis.counting import Counts
from fgbr_cli.analysis.coverage import get_assumed_fps
from fgbr_cli.analysis.study.sheets import list_classes
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.reporting.pages import format_quantity
from fgbr_cli.settings.analysis import CountSettings
from fgbr_cli.settings.study import StudySettings

_MAX_LISTED_MESSAGES = 20


def iterate_notices(survey: Survey, counts: Counts, corrections: Corrections) -> Iterator[str]:
    if corrections.path:
        yield (
            "Every figure includes the corrections of a review: "
            f"{format_quantity(counts.reclassified_count, 'object')} reclassified and "
            f"{counts.rejected_count:,} rejected."
        )
    if survey.failures:
        input_count = format_quantity(len(survey.failures), "input")
        yield f"The counts are incomplete: {input_count} could not be read in full. See Method."
    if any(table.camera.find_camera_motion() is not None for table in counts.lines):
        yield "A camera moved, so its lines may not have stayed in position. See Method."
    if any(map(get_assumed_fps, survey.recordings)):
        yield "The video states no frame rate, so its times rest on an assumed one."


def describe_method(
    survey: Survey, counts: Counts, count_settings: CountSettings, settings: StudySettings
) -> Iterator[tuple[str, str]]:
    """Yield the topic and the text of each paragraph that applies to this study."""
    cameras = [table.camera for table in counts.lines]
    provenances = filter(None, (recording.source.provenance for recording in survey.recordings))
    detectors = dict.fromkeys(
        f"fgbr {each.version} (weights {each.weights}, preset {each.preset})"
        for each in provenances
    )
    yield (
        "Source",
        f"Counted automatically by fgbr {version('fgbr')} from "
        f"{format_quantity(sum(len(camera.spans) for camera in cameras), 'recording')} of "
        f"{format_quantity(len(cameras), 'fixed camera')}. A detector finds the objects in the "
        "video, and a tracker links them from frame to frame."
        + (f" The detections were made by {' and '.join(detectors)}." if detectors else ""),
    )
    classes = list_classes(counts.lines)
    yield (
        "Classes",
        f"Counted: {', '.join(classes)}. Each object has one class, from its whole track. "
        "Vehicles include bicycles and motorcycles, whose riders are not counted separately.",
    )
    if any(table.routes for table in counts.lines):
        yield (
            "Crossings",
            "An object counts once it is clearly past a line, or its track ends beyond it. One "
            "that returns counts in each direction. Objects that never move are not counted.",
        )
    if any(table.routes for table in counts.movements):
        yield (
            "Movements",
            "A movement runs from the first arm that an object reached to the last, and is timed "
            "at that arrival. Moving objects that reached one arm only are tallied separately.",
        )
    bin_seconds = round(count_settings.bin)
    unit, noun = (1, "second") if bin_seconds % 60 else (60, "minute")
    bin_length = format_quantity(bin_seconds // unit, noun)
    time_range = survey.time_range
    bounds = [("from", time_range.after), ("before", time_range.before)]
    restriction = " and ".join(f"{word} {bound}" for word, bound in bounds if bound is not None)
    yield (
        "Time",
        f"Each bin lasts {bin_length}. Coverage is the fraction of a bin "
        "that has readable video; a bin without video has an unknown count, not zero."
        + (f" Only times {restriction} are counted." if restriction else ""),
    )
    yield (
        "Peak hours",
        "A peak hour is the four consecutive quarter hours with the highest volume, among those "
        f"with at least {settings.min_peak_coverage:.0%} coverage in each. Its middle is before "
        "11:00 in the morning period, before 15:00 at midday, and later in the evening. The "
        "peak-hour factor is its volume divided by four times that of its busiest quarter hour.",
    )
    if any(camera.layout.ground_plane for camera in cameras):
        yield (
            "Speeds",
            "An object's speed is a robust average along its path while it moves, measured on the "
            "ground plane that the calibration points define. Time spent stopped is excluded, but "
            "slow and turning traffic is not, so these are not free-flow speeds. An object that "
            "was seen too briefly or too far away has none. Percentiles are interpolated "
            "linearly. An error in the calibration's distances changes speeds in proportion.",
        )
    else:
        yield "Speeds", "None were measured, because the scene has no ground calibration."
    yield (
        "Limits",
        "Automatic counts have errors: small, hidden or poorly lit objects can be missed, and "
        "similar classes confused. A review can correct classes and reject false objects, but "
        "cannot add missed ones.",
    )
    for topic, messages in (
        ("Unread input", survey.failures),
        ("Warning", survey.warnings),
        ("Note", survey.notes),
    ):
        for message in messages[:_MAX_LISTED_MESSAGES]:
            yield topic, _remove_directories(message, survey.files)
        if len(messages) > _MAX_LISTED_MESSAGES:
            yield topic, f"{len(messages) - _MAX_LISTED_MESSAGES:,} more are not listed."


def _remove_directories(message: str, paths: Iterable[Path]) -> str:
    """Reduce `paths` in `message` to their names, which is all that a client should see."""
    for directory in sorted({str(path.parent) for path in paths}, key=len, reverse=True):
        if directory not in (os.curdir, os.sep):
            message = message.replace(directory + os.sep, "")
    return message
