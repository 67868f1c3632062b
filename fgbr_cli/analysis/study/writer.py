"""A traffic study: from a survey to an Excel workbook, or an HTML page with a review."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from fgbr_cli.analysis.corrections import Corrections
from fgbr_cli.analysis.counting import Counts, count_objects
from fgbr_cli.analysis.recording_video import merge_missing_videos, read_background
from fgbr_cli.analysis.reports import check_outputs
from fgbr_cli.analysis.study.camera_data import CameraData
from fgbr_cli.analysis.study.method import describe_method, iterate_notices
from fgbr_cli.analysis.study.review import build_review
from fgbr_cli.analysis.study.sections import build_camera_study
from fgbr_cli.analysis.study.sheets import build_data_sheets
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.errors import FgbrError
from fgbr_cli.reporting.study import Study, write_study_page
from fgbr_cli.reporting.workbook import save_workbook
from fgbr_cli.settings.analysis import CountSettings
from fgbr_cli.settings.study import StudySettings
from fgbr_cli.storage.atomic import write_output

_WORKBOOK_SUFFIX, _PAGE_SUFFIX = ".xlsx", ".html"


def save_study(
    survey: Survey,
    outputs: Sequence[Path],
    *,
    count_settings: CountSettings | None = None,
    settings: StudySettings | None = None,
    corrections: Corrections | None = None,
    force: bool = False,
) -> Counts:
    """Read `survey` once, write the study to each of `outputs`, and return its counts.

    Args:
        outputs: Paths that end in .xlsx for a workbook, or .html for a page.
        corrections: From `read_corrections`; they apply to every figure.
        force: Replace existing outputs.
    """
    settings, corrections = settings or StudySettings(), corrections or Corrections()
    if not survey.scene.has_lines and not survey.scene.has_movements:
        raise FgbrError("the scene needs a line, or two or more zones", parameter="scene")
    check_outputs(
        survey,
        force,
        [(path, (_WORKBOOK_SUFFIX, _PAGE_SUFFIX)) for path in outputs],
        [corrections.path],
    )
    count_settings = replace(
        count_settings or CountSettings(), keep_objects=True, line_movements=True
    )
    counts = count_objects(survey, count_settings, corrections)
    objects_by_camera = defaultdict(list)
    for counted in counts.objects:
        if not counted.is_rejected:
            objects_by_camera[counted.camera].append(counted)
    # A missing image changes no figure, so it is a warning and not a failure.
    image_failures: list[str] = []
    cameras = []
    for tables in zip(counts.lines, counts.movements, counts.unmatched, strict=True):
        camera = tables[0].camera
        background = read_background([span.recording for span in camera.spans], image_failures)
        objects = objects_by_camera[camera]
        data = CameraData(tables, objects, survey.time_range, background, settings)
        cameras.append(build_camera_study(data))
    study = Study(
        settings.title,
        list(iterate_notices(survey, counts, corrections)),
        cameras,
        list(describe_method(survey, counts, count_settings, settings)),
    )
    review = None
    if settings.has_review and any(path.suffix.lower() == _PAGE_SUFFIX for path in outputs):
        review = build_review(survey, counts, corrections, settings, image_failures)
    for path in outputs:
        with write_output(path, force=force) as temporary_path:
            if path.suffix.lower() == _WORKBOOK_SUFFIX:
                save_workbook(temporary_path, study, build_data_sheets(counts, settings))
            else:
                with temporary_path.open("w", encoding="utf-8") as stream:
                    write_study_page(stream, study, review)
    survey.warnings += merge_missing_videos(image_failures)
    return counts
