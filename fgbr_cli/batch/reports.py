"""The reports of a batch: counts and events if the scene asks for them, manifest and summary."""

import csv
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fgbr_cli.analysis.summary import write_summary
from fgbr_cli.batch.jobs import Plan, compute_key
from fgbr_cli.batch.runner import Batch
from fgbr_cli.settings.analysis import CountSettings
from fgbr_cli.settings.batch import (
    CLIPS_DIRECTORY_NAME,
    COUNTS_NAME,
    EVENTS_NAME,
    MANIFEST_NAME,
    MOVEMENTS_NAME,
    OVERLAY_SUFFIX,
    SUMMARY_NAME,
)
from fgbr_cli.storage.atomic import attribute_errors
from fgbr_cli.storage.event_files import EVENT_PAGE_NAME, list_event_media
from fgbr_cli.storage.manifest import ManifestEntry, write_manifest

if TYPE_CHECKING:
    from fgbr_cli.analysis.survey import ProgressFactory

_CLIPS_PAGE_NAME = f"{CLIPS_DIRECTORY_NAME}/{EVENT_PAGE_NAME}"


def list_analysis_outputs(plan: Plan) -> list[str]:
    """Return the names of the count and event reports that the scene and the settings ask for."""
    scene = plan.scene
    is_requested = {
        COUNTS_NAME: scene.has_lines,
        MOVEMENTS_NAME: any(len(s.zones) > 1 or s.arms for s in (scene, *scene.cameras.values())),
        EVENTS_NAME: scene.has_zones,
        _CLIPS_PAGE_NAME: scene.has_zones and plan.settings.clips,
    }
    return [name for name in is_requested if is_requested[name]]


def check_reports(plan: Plan) -> None:
    """Raise `FgbrError` before any work if a report would replace somebody else's file."""
    for name in (MANIFEST_NAME, SUMMARY_NAME, *list_analysis_outputs(plan)):
        plan.store.check_replaceable(name)


def save_analysis(
    batch: Batch, counting: CountSettings, progress: "ProgressFactory"
) -> Iterator[str]:
    """Count and list events from every finished result. Yields the warnings."""
    plan, store, names = batch.plan, batch.plan.store, list_analysis_outputs(batch.plan)
    entries = [entry for entry in batch.list_entries() if entry.result]
    results = [entry.result for entry in entries if entry.result]
    if all(entry.is_source_missing for entry in entries):  # no clip can be cut again
        names = [name for name in names if name != _CLIPS_PAGE_NAME]
    yield from _warn_of_unredacted_outputs(plan, entries, names)
    results_key = compute_key([(result.name, result.key, result.start_time) for result in results])
    yield from _supersede_outdated_tables(batch, results_key, names)
    failures = [f"{path}: {reason}" for path, reason in sorted(batch.inventory.failed.items())]
    mode = plan.redaction and plan.redaction.mode
    key = f"{results_key}:{compute_key(failures, plan.scene, plan.clock, counting, names, mode)}"
    if not results or all(store.has_output(name, key) for name in names):
        return
    from fgbr_cli.analysis.redaction import Redactor
    from fgbr_cli.analysis.reports import save_counts, save_events
    from fgbr_cli.analysis.survey import Survey

    if _CLIPS_PAGE_NAME in names:
        yield from _supersede_irreplaceable_clips(plan, entries)
    for name in names:
        store.claim(name)
    survey = Survey(
        [plan.output_directory / result.output_name for result in results],
        plan.scene,
        clock_settings=plan.clock,
        unread=failures,
        progress=progress,
    )
    paths = {name: plan.output_directory / name for name in names}
    counts_path, movements_path = paths.get(COUNTS_NAME), paths.get(MOVEMENTS_NAME)
    if counts_path or movements_path:
        save_counts(survey, counts_path, settings=counting, movements=movements_path, force=True)
    if events_path := paths.get(EVENTS_NAME):
        clips_directory = paths[_CLIPS_PAGE_NAME].parent if _CLIPS_PAGE_NAME in paths else None
        redactor = Redactor(plan.redaction, plan.detection, progress) if plan.redaction else None
        save_events(survey, events_path, clips=clips_directory, redactor=redactor, force=True)
    new_failures = set(survey.failures).difference(failures)
    yield from (*sorted(new_failures), *survey.warnings, *survey.notes)
    for name in names:
        store.write_record(name, f"{results_key}:incomplete" if new_failures else key)


def save_overview(batch: Batch, *, has_analysis: bool) -> None:
    """Write the manifest and the summary, which describe an unfinished run correctly too."""
    store = batch.plan.store
    links = [
        name for name in list_analysis_outputs(batch.plan) if has_analysis and store.owns(name)
    ]
    temporary_path, entries = store.directory / "report", batch.list_entries()
    root = batch.plan.input_directory
    for name in (MANIFEST_NAME, SUMMARY_NAME):
        with attribute_errors(temporary_path, store.output_directory / name):
            with temporary_path.open("w", encoding="utf-8") as stream:
                if name == MANIFEST_NAME:
                    write_manifest(stream, entries)
                else:
                    write_summary(
                        stream,
                        root.name or "/",
                        entries,
                        links,
                        root,
                        batch.plan.clock,
                        lambda result: (store.read_result(result.name) or result).activity,
                    )
            store.publish(temporary_path, name, "")


def _supersede_outdated_tables(batch: Batch, results_key: str, names: list[str]) -> Iterator[str]:
    """Move away each earlier table that the results contradict and this run does not rewrite."""
    store = batch.plan.store
    for name in (COUNTS_NAME, MOVEMENTS_NAME, EVENTS_NAME):
        if name not in names and store.owns(name):
            record = store.read_record(name)
            # Only a table that is unedited and not from 0.5.0 records what it was made from.
            saved_key, is_known, _ = (record.key if record else "").partition(":")
            if saved_key != results_key if is_known else batch.has_new_results:
                yield (
                    f"{store.output_directory / name}: the results have changed and this run has "
                    f"no shapes for it, so it was moved to {store.supersede(name)}"
                )


def _supersede_irreplaceable_clips(plan: Plan, entries: list[ManifestEntry]) -> Iterator[str]:
    """Before the clips are cut again, keep those whose video has gone."""
    store = plan.store
    missing_paths = {str(plan.input_directory / e.path) for e in entries if e.is_source_missing}
    if not missing_paths or not store.owns(EVENTS_NAME):
        return
    media_names = list_event_media(plan.output_directory / _CLIPS_PAGE_NAME)
    events_path = plan.output_directory / EVENTS_NAME
    with events_path.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        rows = [row for row in csv.DictReader(stream) if row.get("file") in missing_paths]
    cells = {cell for row in rows for cell in row.values()}
    names = [f"{CLIPS_DIRECTORY_NAME}/{name}" for name in sorted(media_names)]
    paths = [
        store.supersede(name)
        for name in names
        if name in cells and (plan.output_directory / name).exists()
    ]
    if paths:
        yield f"{len(paths)} clips and thumbnails whose video has gone are now in {paths[0].parent}"


def _warn_of_unredacted_outputs(
    plan: Plan, entries: list[ManifestEntry], names: list[str]
) -> Iterator[str]:
    """Name the earlier overlays and clips that this run cannot, or was not asked to, redact."""
    if not plan.redaction:
        return
    stale_names = [
        entry.result.name + OVERLAY_SUFFIX
        for entry in entries
        if entry.result
        and OVERLAY_SUFFIX in entry.suffixes
        and (not plan.settings.render or OVERLAY_SUFFIX in plan.get_missing_outputs(entry.result))
    ]
    if _CLIPS_PAGE_NAME not in names and plan.store.owns(_CLIPS_PAGE_NAME):
        stale_names.append(CLIPS_DIRECTORY_NAME)
    for name in stale_names:
        yield f"{plan.output_directory / name}: is from an earlier run, and may not be redacted"
