"""Keeping finished results in step with recordings that are moved, overwritten or deleted.

A result belongs to a recording's content, not to its path. None is deleted unless another holds
the same detections, or `force` asked for it.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec.structs import replace as replace_fields

from fgbr_cli.analysis.recordings import identify_video
from fgbr_cli.batch.inventory import BatchInput, append_hash
from fgbr_cli.batch.jobs import IGNORE_OPTION, Plan, add_ignore_option, is_result_of
from fgbr_cli.errors import FgbrError
from fgbr_cli.formats.detections import open_writer, read_detections
from fgbr_cli.settings.batch import DETECTIONS_SUFFIX, EXPORT_SUFFIXES, OVERLAY_SUFFIX
from fgbr_cli.storage.atomic import attribute_errors
from fgbr_cli.storage.fingerprint import hash_block_before
from fgbr_cli.storage.result_store import RecordingIdentity, RecordingResult
from fgbr_cli.structures import Source
from fgbr_cli.timestamps.clock import Clock, StartTime, parse_tag_time, to_seconds

_logger = logging.getLogger(__name__)

_DURATION_TOLERANCE_SECONDS = 1.0  # between a file's header and its decoded frames


def reconcile_results(plan: Plan, inputs: Sequence[BatchInput], options: dict[str, Any]) -> None:
    """Attach each finished result to its recording, under that recording's present name.

    Raises `FgbrError`, having changed nothing, if the results are of another input directory or
    were detected with other `options`. With `force`, they are marked to be redone instead.
    """
    store, clock = plan.store, Clock(plan.clock)
    results = {r.name: replace_fields(r, activity=[]) for r in store.iterate_results()}
    matches = _match_results(plan, inputs, results)
    previous_directory = store.read_input_directory() or plan.input_directory
    if plan.settings.force:
        store.clean_work_directories()
        for name in results:
            _update_result(plan, name, is_replaceable=True)
    else:
        _check_input_directory(plan, previous_directory, bool(matches) or not results)
        _check_options(plan, list(results.values()), options)
    for name, (_, identity) in matches.items():
        if results[name].identity != identity:
            source_path = _get_source_path(results[name])
            _update_result(plan, name, identity=identity, source_path=source_path)
    matched_keys = {results[name].key for name in matches}
    # Recorders rotate names, so one result may move to the name that another is about to leave.
    target_names = {recording.name for recording, _ in matches.values()}
    for name, (recording, _) in list(matches.items()):
        if name != recording.name and name in target_names:
            matches[_move_superseded(plan, name).name] = matches.pop(name)
    for name, (recording, _) in matches.items():
        if (result := store.read_result(name)) is None:
            continue
        start = _find_start_time(clock, plan.input_directory / recording.relative_path, result)
        is_moved = (name, result.source_path) != (recording.name, recording.relative_path)
        if name != recording.name:
            retire_result(plan, recording.name, start.time if start else result.start_time)
        if is_moved or start or previous_directory != plan.input_directory:
            _rewrite_result(plan, result, recording.name, recording.relative_path, start)
    for name in results.keys() - matches.keys() - target_names:
        result = store.read_result(name)
        if result and result.key in matched_keys:  # an interrupted move left this copy behind
            _remove_outputs(plan, name, result.key)
        elif result:
            source_path = _get_source_path(result)
            start = _find_start_time(clock, plan.input_directory / source_path, result)
            if start or previous_directory != plan.input_directory:
                _rewrite_result(plan, result, name, source_path, start)
    store.write_input_directory(plan.input_directory)


def identify_input(path: Path, recording: BatchInput) -> RecordingIdentity | None:
    """Return the identity of the recording at `path`, or None if it cannot be read."""
    try:
        last_block_hash = None if path.is_dir() else hash_block_before(path, recording.byte_count)
    except OSError:
        return None
    if recording_id := identify_video(path):
        return RecordingIdentity(
            recording_id, recording.version, recording.byte_count, last_block_hash
        )
    return None


def retire_result(plan: Plan, name: str, new_start_time: datetime | None) -> None:
    """Free `name` for the result of another recording, which starts at `new_start_time`.

    A result of another time is renamed, and still counts. Any other may be an earlier version of
    the same video, and is superseded, as are detections that have been edited.
    """
    store, result = plan.store, plan.store.read_result(name)
    start_time = result.start_time if result else None
    if start_time and new_start_time and to_seconds(start_time) != to_seconds(new_start_time):
        _move_superseded(plan, name)
    elif store.owns(name + DETECTIONS_SUFFIX):
        path = store.supersede(name + DETECTIONS_SUFFIX)
        _logger.warning("the earlier detections of %s no longer count; they are in %s", name, path)


def copy_detections(
    path: Path, target: Path, format_name: str, source: Source | None = None
) -> None:
    """Write the detections in `path` to `target` in a format, with another header if `source`."""
    saved = read_detections(path)
    with target.open("wb") as stream:
        writer = open_writer(stream, format_name, source or saved.source)
        for frame_result in saved:
            writer.write(frame_result)
        writer.close(saved.summary)


def _get_source_path(result: RecordingResult) -> str:
    """Version 0.5.0 recorded only the name of the outputs, which is nearly always the same."""
    return result.source_path or result.name


def _match_results(
    plan: Plan, inputs: Sequence[BatchInput], results: dict[str, RecordingResult]
) -> dict[str, tuple[BatchInput, RecordingIdentity]]:
    """Return the recording of each result that still has one, by the result's name."""
    matches, unmatched_inputs = {}, []
    for recording in inputs:
        path, result = plan.input_directory / recording.relative_path, results.get(recording.name)
        if result and result.identity and is_result_of(result, recording):
            matches[result.name] = recording, result.identity
        elif result and (identity := _verify_match(plan, result, path, recording)):
            matches[result.name] = recording, identity
        else:
            unmatched_inputs.append(recording)
    orphans: dict[str, list[RecordingResult]] = {}  # by id or, for 0.5.0, by file name
    for name in sorted(results.keys() - matches.keys()):
        identity = results[name].identity
        key = identity.recording_id if identity else PurePosixPath(name).name
        orphans.setdefault(key, []).append(results[name])
    for recording in unmatched_inputs if orphans else ():
        path = plan.input_directory / recording.relative_path
        candidates = orphans.get(identify_video(path) or "") or orphans.get(path.name, [])
        # Cameras in different directories may name their files alike, so the match must be unique.
        is_unique = candidates and (candidates[0].identity or len(candidates) == 1)
        if is_unique and (identity := _verify_match(plan, candidates[0], path, recording)):
            matches[candidates.pop(0).name] = recording, identity
    return matches


def _verify_match(
    plan: Plan, result: RecordingResult, path: Path, recording: BatchInput
) -> RecordingIdentity | None:
    """Return the identity of `recording` if it is the one that `result` was made from."""
    if (identity := identify_input(path, recording)) is None:
        return None
    if result.identity:
        return identity if identity.recording_id == result.identity.recording_id else None
    # Version 0.5.0 saved no identity, which leaves the properties in the header.
    from fgbr_cli.video.reader import VideoReader

    old_path = PurePosixPath(result.name)
    if result.name != recording.name and not _is_valid_move(old_path, recording):
        return None
    try:
        saved_fps = read_detections(plan.output_directory / result.output_name).source.fps
        with VideoReader(path) as video:
            size, fps, duration = video.source.size, video.source.fps, video.duration
            tag_time = parse_tag_time(video.tags)
    except FgbrError:
        return None
    if duration and fps and saved_fps and not result.gaps:
        duration_error = abs(duration * fps / saved_fps - result.duration)
        if duration_error > _DURATION_TOLERANCE_SECONDS:
            return None
    if result.time_source == "tags" and tag_time != result.start_time:
        return None
    return identity if size == result.frame_size else None


def _is_valid_move(old_path: PurePosixPath, recording: BatchInput) -> bool:
    """Whether directories were only added or removed. A sibling directory is another camera."""
    old_parts, new_parts = set(old_path.parts), set(PurePosixPath(recording.relative_path).parts)
    return old_parts <= new_parts or new_parts <= old_parts


def _check_input_directory(plan: Plan, previous_directory: Path, has_matches: bool) -> None:
    """The results follow an input directory that has been moved, widened or narrowed."""
    directory = plan.input_directory
    is_related = directory.is_relative_to(previous_directory) or previous_directory.is_relative_to(
        directory
    )
    if previous_directory == directory:
        return
    if not (has_matches and (is_related or not previous_directory.exists())):
        raise FgbrError(
            f"holds the results of {previous_directory}; name another directory",
            path=plan.output_directory,
            parameter="force",
        )


def _check_options(plan: Plan, results: list[RecordingResult], options: dict[str, Any]) -> None:
    results = [result for result in results if not result.is_replaceable]
    for result in results:
        if result.options is None:
            continue
        try:
            layout = plan.resolve_scene(
                _get_source_path(result), result.frame_size, result.start_time
            )
            expected = add_ignore_option(options, layout)
        except FgbrError:  # reported with the counts
            expected = result.options
        names = sorted({*expected, *result.options})
        if name := next((n for n in names if expected.get(n) != result.options.get(n)), None):
            raise FgbrError(
                f"holds finished results that were detected with "
                f"{_describe_option(name, result.options.get(name))}; repeat the options of that "
                "run, name another directory, or have them redone",
                path=plan.output_directory,
                parameter="force",
            )
    if options and (unknown_count := sum(result.options is None for result in results)):
        _logger.warning(
            "%s: %d results of fgbr 0.5.0 do not record their options, and are kept as they are",
            plan.output_directory,
            unknown_count,
        )


def _describe_option(name: str, value: object) -> str:
    if name == IGNORE_OPTION:
        return "other ignored regions"
    if name == "weights":
        return "other weights" if value else "the shipped weights"
    if value is None:
        return f"the default {name}"
    return f"{name} {','.join(value) if isinstance(value, list) else value}"


def _find_start_time(clock: Clock, path: Path, result: RecordingResult) -> StartTime | None:
    """Return the start time that `clock` gives a result, if it differs from the saved one."""
    tag_time = result.tag_time or (result.start_time if result.time_source == "tags" else None)
    tags = {"creation_time": tag_time.isoformat()} if tag_time else None
    try:
        start = clock.find_start_time(path, tags)
    except FgbrError:  # reported with the counts
        return None
    if start is None or result.start_time is None:
        return start
    candidates = {time.isoformat() for time in (start.time, start.alternative) if time}
    return None if result.start_time.isoformat() in candidates else start


def _update_result(plan: Plan, name: str, **fields: Any) -> None:
    if result := plan.store.read_result(name):
        plan.store.update_result(replace_fields(result, **fields))


def _move_superseded(plan: Plan, name: str) -> RecordingResult:
    """Rename a result to a name that no recording has."""
    result = plan.store.read_result(name)
    assert result is not None
    path = PurePosixPath(name)
    new_name = path.with_name(append_hash(path.name, result.key)).as_posix()
    return _rewrite_result(plan, result, new_name, _get_source_path(result), None)


def _rewrite_result(
    plan: Plan, result: RecordingResult, name: str, source_path: str, start: StartTime | None
) -> RecordingResult:
    """Publish a result and its derived outputs under `name`, with a new path and start time."""
    store, old_name = plan.store, result.name
    old_path = plan.output_directory / result.output_name
    result = replace_fields(result, name=name, source_path=source_path)
    if start:
        result = replace_fields(result, start_time=start.time, time_source=start.source)
    source = read_detections(old_path).source
    source = replace(
        source,
        path=str(plan.input_directory / source_path),
        start_time=result.start_time,
        recording_id=result.identity.recording_id if result.identity else source.recording_id,
    )
    temporary_path = store.directory / f"{result.key}.partial"

    def publish_copy(output_name: str, format_name: str, record: RecordingResult | None) -> None:
        with attribute_errors(temporary_path, plan.output_directory / output_name):
            copy_detections(old_path, temporary_path, format_name, source)
            store.publish(temporary_path, output_name, result.key, record)

    # The detections come last: until they have moved, a rerun repeats all of this.
    for format_name, suffix in EXPORT_SUFFIXES.items():
        if store.has_output(old_name + suffix, result.key):
            publish_copy(name + suffix, format_name, None)
    if name != old_name and (record := store.read_record(old_name + OVERLAY_SUFFIX)):
        overlay_path = plan.output_directory / (old_name + OVERLAY_SUFFIX)
        store.publish(overlay_path, name + OVERLAY_SUFFIX, record.key)
    publish_copy(result.output_name, "json", result)
    if name != old_name:
        _remove_outputs(plan, old_name, result.key)
    return result


def _remove_outputs(plan: Plan, name: str, key: str) -> None:
    """Delete the outputs of a result that has been published under another name."""
    for suffix in (*EXPORT_SUFFIXES.values(), DETECTIONS_SUFFIX):
        if plan.store.has_output(name + suffix, key):
            plan.store.remove(name + suffix)
