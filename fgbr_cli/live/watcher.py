"""Watching several live cameras with one pipeline."""

import json
import math
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from dateutil.tz import tzlocal

from fgbr_cli.errors import FgbrError
from fgbr_cli.live.address import CameraAddress
from fgbr_cli.live.camera import SharedCounter, WatchContext
from fgbr_cli.live.events import EVENT_START
from fgbr_cli.live.hook import EventHook
from fgbr_cli.live.monitor import CameraMonitor
from fgbr_cli.live.redaction import RedactionQueue
from fgbr_cli.live.store import CameraState, LiveStore, WatchState
from fgbr_cli.live.summary import LiveSummary
from fgbr_cli.pipeline.pipeline import Pipeline
from fgbr_cli.scene.shapes import Scene
from fgbr_cli.settings.batch import (
    CLIPS_DIRECTORY_NAME,
    COUNTS_NAME,
    EVENTS_NAME,
    MANIFEST_NAME,
    MOVEMENTS_NAME,
)
from fgbr_cli.settings.live import WatchSettings
from fgbr_cli.timestamps.clock import load_timezone

_MIN_COMMIT_INTERVAL = 0.1  # seconds, however many events there are


def watch_cameras(
    addresses: Sequence[CameraAddress],
    pipeline: Pipeline,
    scene: Scene,
    settings: WatchSettings,
    directory: Path | None,
    stop_event: threading.Event,
    report_line: Callable[[bytes], None] | None = None,
    report_status: Callable[[str], None] = lambda text: None,
) -> list[CameraMonitor]:
    """Watch until `stop_event` is set, `settings.duration` has passed or every input has ended.

    The summary and redaction run in spawned processes, which import the caller's main module.

    Args:
        addresses: The cameras. Each has a thread, and its failure does not affect the others.
        pipeline: The networks.
        scene: The lines and zones. A camera with no zone is watched over the whole frame.
        settings: What to count and save, and the limits.
        directory: For the results. It may hold those of earlier runs. None saves nothing.
        stop_event: Set on return.
        report_line: Called with a line of JSON for each event, crossing and gap, once it is saved.
        report_status: Called with a sentence at each connection. Warnings are logged.

    Returns:
        Each camera's monitor, which tells how much was analyzed.
    """
    if settings.clips and directory is None:
        raise FgbrError("clips need an output directory", parameter="output")
    timezone = load_timezone(settings.timezone) or tzlocal()
    with ExitStack() as stack:
        hook = None
        if settings.on_event:
            hook = EventHook(settings, {name for a in addresses for name in a.variable_names})
            stack.callback(hook.close)
        _ = pipeline.engine  # unusable weights are an error now, not in every camera's thread
        store = summary = queue = None
        if directory:
            store, table_names = LiveStore(directory), _list_tables(scene)
            stack.enter_context(store.lock([MANIFEST_NAME, *table_names]))
            summary = LiveSummary(directory, table_names, settings)
            if settings.redaction:
                queue = RedactionQueue(
                    directory / CLIPS_DIRECTORY_NAME, settings, pipeline.settings
                )
        state = store.state if store else WatchState()
        event_numbers = SharedCounter(state.next_event_number)
        object_numbers = SharedCounter(state.next_object_number)
        context = WatchContext(
            settings, directory, timezone, event_numbers, object_numbers, report_status, queue
        )
        wake_event = threading.Event()
        monitors = [
            CameraMonitor(
                address,
                pipeline,
                scene.with_default_zone(),
                context,
                state.cameras.get(address.name, CameraState()),
                stop_event,
                wake_event,
            )
            for address in addresses
        ]

        def commit(is_final: bool = False) -> None:
            outputs = {monitor.address.name: monitor.collect(is_final) for monitor in monitors}
            state.next_event_number = event_numbers.value
            state.next_object_number = object_numbers.value
            changes = {name: each for name, (each, _) in outputs.items() if each}
            if store:
                store.commit(changes)
            for record in (record for _, records in outputs.values() for record in records):
                line = json.dumps(record).encode() + b"\n"
                if hook and record["type"] == EVENT_START:
                    hook.submit(line)
                if report_line:
                    report_line(line)
            if summary:
                summary.update(chunk.result for each in changes.values() for chunk in each.chunks)
            if queue:
                queue.update()

        _run_monitors(monitors, commit, settings, stop_event, wake_event)
        commit(is_final=True)
        if summary:
            summary.finish()
        if queue:
            report_status("Redacting the remaining clips; an interrupt leaves them to the next run")
            queue.finish()
    for monitor in monitors:
        if monitor.error:
            raise monitor.error
    return monitors


def _list_tables(scene: Scene) -> list[str]:
    scenes = scene, *scene.cameras.values()
    has_movements = any(len(each.zones) > 1 or each.arms for each in scenes)
    optional_names = [COUNTS_NAME] * scene.has_lines + [MOVEMENTS_NAME] * has_movements
    return [EVENTS_NAME, *optional_names]


def _run_monitors(
    monitors: Sequence[CameraMonitor],
    commit: Callable[[], None],
    settings: WatchSettings,
    stop_event: threading.Event,
    wake_event: threading.Event,
) -> None:
    # Daemon threads, since one that is connecting cannot be interrupted, and has nothing to save.
    for monitor in monitors:
        threading.Thread(target=monitor.run, name="fgbr-camera", daemon=True).start()
    deadline = time.monotonic() + (settings.duration or math.inf)
    try:
        while (
            not stop_event.is_set()
            and (remaining_seconds := deadline - time.monotonic()) > 0
            and not all(monitor.has_ended for monitor in monitors)
            and not any(monitor.error for monitor in monitors)
        ):
            wake_event.wait(min(settings.commit_interval_seconds, remaining_seconds))
            wake_event.clear()
            commit()
            stop_event.wait(_MIN_COMMIT_INTERVAL)
    finally:
        stop_event.set()
        while any(monitor.is_busy for monitor in monitors):
            time.sleep(_MIN_COMMIT_INTERVAL)
