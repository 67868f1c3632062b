"""A run over a directory: distributes its recordings, and records how each one ended."""

import threading
from collections import defaultdict, deque
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from queue import Empty, SimpleQueue

from msgspec.structs import replace as replace_fields

from fgbr_cli.batch.inventory import BatchInput, Inventory
from fgbr_cli.batch.jobs import Job, Outcome, Plan, is_result_of
from fgbr_cli.batch.pools import ClusterPool, LocalPool, WorkerPool
from fgbr_cli.batch.results import reconcile_results
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.batch import BATCH_LIMITS, DETECTIONS_SUFFIX, EXPORT_SUFFIXES, OVERLAY_SUFFIX
from fgbr_cli.storage.manifest import ManifestEntry
from fgbr_cli.storage.result_store import RecordingResult
from fgbr_cli.storage.scanning import get_natural_sort_key
from fgbr_cli.timestamps.clock import Clock, to_seconds

Chain = list[BatchInput]  # recordings to process in order; each may continue the one before


@dataclass(frozen=True)
class Completion:
    input: BatchInput
    outcome: Outcome
    is_reused: bool  # an earlier run had finished it


class Batch:
    """Construct and run it while `plan.store` is locked. Failures are added to `inventory`."""

    def __init__(self, plan: Plan, inventory: Inventory) -> None:
        self.plan, self.inventory = plan, inventory
        self.completed_paths: set[str] = set()  # relative to the input directory
        self.has_new_results = False
        self._options = plan.get_detection_options()
        self._messages: SimpleQueue[Completion | BaseException | None] = SimpleQueue()
        self._active_bytes: dict[int, float] = {}  # the processed part of each lane's recording
        reconcile_results(plan, inventory.inputs, self._options)

    @property
    def active_byte_count(self) -> float:
        """The bytes processed so far in the recordings that are under way."""
        return sum(list(self._active_bytes.values()))

    def run(self) -> Generator[Completion | None, None, None]:
        """Yield each recording as it completes, and None while waiting. Closing stops the work."""
        chains: deque[Chain] = deque()
        for chain in _build_chains(self.plan, self.inventory.inputs):
            if (completions := self._reuse_chain(chain)) is None:
                chains.append(chain)
            else:
                yield from map(self._record_completion, completions)
        if not chains:
            return
        is_remote = self.plan.settings.scheduler is not None
        with closing(
            ClusterPool(self.plan) if is_remote else LocalPool(self.plan, len(chains))
        ) as pool:
            try:
                yield from self._run_lanes(pool, chains)
            finally:
                chains.clear()

    def list_entries(self) -> list[ManifestEntry]:
        """Return the manifest, in order of path. The results have no `activity`."""
        inventory, inputs = self.inventory, {each.name: each for each in self.inventory.inputs}
        entries = [
            ManifestEntry(path, "failed", reason) for path, reason in inventory.failed.items()
        ]
        entries += [ManifestEntry(p, "skipped", reason) for p, reason in inventory.skipped.items()]
        finished_paths = {*self.completed_paths, *inventory.failed, *inventory.skipped}
        entries += [
            ManifestEntry(each.relative_path, "pending")
            for each in inventory.inputs
            if each.relative_path not in finished_paths
        ]
        results = [replace_fields(r, activity=[]) for r in self.plan.store.iterate_results()]
        original_paths: dict[str, str] = {}
        for result in sorted(results, key=lambda result: (len(result.name), result.name)):
            recording, path = inputs.get(result.name), result.source_path or result.name
            is_current = recording is not None and is_result_of(result, recording)
            if is_current and path not in self.completed_paths:
                continue
            recording_id = result.identity.recording_id if result.identity else result.name
            entry = ManifestEntry(
                path,
                "partial" if result.gaps else "done",
                result=result,
                suffixes=self._list_output_suffixes(result),
                is_source_missing=not is_current,
                duplicate_of=original_paths.get(recording_id),
            )
            original_paths.setdefault(recording_id, path)
            entries.append(entry)
        return sorted(entries, key=lambda entry: entry.path)

    def _list_output_suffixes(self, result: RecordingResult) -> list[str]:
        suffixes = (*EXPORT_SUFFIXES.values(), OVERLAY_SUFFIX)
        return [DETECTIONS_SUFFIX, *(s for s in suffixes if self.plan.store.owns(result.name + s))]

    def _run_lanes(self, pool: WorkerPool, chains: deque[Chain]) -> Iterator[Completion | None]:
        """A lane is a thread that feeds one worker. It sends None when no chain is left."""
        lane_count = running_count = 0
        while running_count or chains:
            while lane_count < pool.get_capacity() and chains:
                arguments = pool, lane_count, chains
                threading.Thread(target=self._run_lane, args=arguments, daemon=True).start()
                lane_count, running_count = lane_count + 1, running_count + 1
            try:
                message = self._messages.get(timeout=BATCH_LIMITS.heartbeat_seconds)
            except Empty:
                yield None
                continue
            if isinstance(message, BaseException):
                raise message
            running_count -= message is None
            yield message and self._record_completion(message)

    def _run_lane(self, pool: WorkerPool, lane: int, chains: deque[Chain]) -> None:
        try:
            while chain := _pop_chain(chains):
                previous = None
                for recording in chain:
                    completion = self._run_job(pool, lane, recording, previous)
                    outcome = completion.outcome
                    previous = outcome if isinstance(outcome, RecordingResult) else None
                    self._messages.put(completion)
            self._messages.put(None)
        except BaseException as error:
            self._messages.put(error)

    def _run_job(
        self, pool: WorkerPool, lane: int, recording: BatchInput, previous: RecordingResult | None
    ) -> Completion:
        def report_progress(fraction: float) -> None:
            self._active_bytes[lane] = fraction * recording.byte_count

        job = Job(self.plan, self._options, recording, previous)
        reused_result = _read_complete_result(job)
        needs_detection = not reused_result and not job.read_finished_result()
        outcome = reused_result or pool.run_job(lane, job, report_progress)
        if isinstance(outcome, RecordingResult):
            self.has_new_results |= needs_detection
            _delete_previous_state(job)
        self._active_bytes[lane] = 0
        return Completion(recording, outcome, reused_result is not None)

    def _reuse_chain(self, chain: Chain) -> list[Completion] | None:
        """Return the chain's completions if earlier runs have finished all of it."""
        completions, previous = [], None
        for recording in chain:
            job = Job(self.plan, self._options, recording, previous)
            if (previous := _read_complete_result(job)) is None:
                return None
            _delete_previous_state(job)
            completions.append(Completion(recording, previous, is_reused=True))
        return completions

    def _record_completion(self, completion: Completion) -> Completion:
        recording = completion.input
        if isinstance(completion.outcome, RecordingResult):
            self.completed_paths.add(recording.relative_path)
        else:
            reasons = self.inventory.failed if recording.is_known_video else self.inventory.skipped
            reasons[recording.relative_path] = completion.outcome.reason
        return completion


def _read_complete_result(job: Job) -> RecordingResult | None:
    result = job.read_finished_result()
    return result if result and not job.plan.get_missing_outputs(result) else None


def _delete_previous_state(job: Job) -> None:
    if job.previous:
        job.plan.store.get_state_path(job.previous.name).unlink(missing_ok=True)


def _pop_chain(chains: deque[Chain]) -> Chain | None:
    try:
        return chains.popleft()
    except IndexError:
        return None


def _build_chains(plan: Plan, inputs: list[BatchInput]) -> list[Chain]:
    """Return each camera's day with `carry_over`, or else each file. The largest come first."""
    chains = [[recording] for recording in inputs]
    if plan.settings.carry_over:
        clock = Clock(plan.clock)
        inputs = sorted(inputs, key=lambda each: get_natural_sort_key(Path(each.relative_path)))
        paths = [plan.input_directory / recording.relative_path for recording in inputs]
        times = [_find_name_time(clock, path) for path in paths]
        camera_keys = clock.assign_camera_keys(
            [(*row, 0) for row in zip(paths, times, strict=True)]
        )
        days = defaultdict(list)
        for recording, time, camera_key in zip(inputs, times, camera_keys, strict=True):
            days[camera_key, time and time.date()].append(
                (to_seconds(time) if time else 0, recording)
            )
        chains = [[row[1] for row in sorted(day, key=lambda row: row[0])] for day in days.values()]
    return sorted(chains, key=lambda chain: -sum(recording.byte_count for recording in chain))


def _find_name_time(clock: Clock, path: Path) -> datetime | None:
    with suppress(FgbrError):  # the recording's job reports it
        if start := clock.find_start_time(path):
            return start.time
    return None
