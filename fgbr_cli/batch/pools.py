"""Where jobs run: in workers on this machine, or in workers that a dask cluster keeps."""

import math
import threading
import time
from concurrent.futures import CancelledError
from dataclasses import replace
from itertools import count
from typing import Protocol

from fgbr_cli.batch.inference_server import InferenceServers
from fgbr_cli.batch.jobs import Failure, Job, Outcome, Plan, compute_key
from fgbr_cli.batch.resources import allocate_cores
from fgbr_cli.batch.workers import ProgressCallback, Worker
from fgbr_cli.errors import FgbrError
from fgbr_cli.settings.batch import BATCH_LIMITS

_POLL_INTERVAL_SECONDS = 1.0


class WorkerPool(Protocol):
    def get_capacity(self) -> int:
        """Return how many jobs can run at once, for now."""

    def run_job(self, lane: int, job: Job, report_progress: ProgressCallback) -> Outcome:
        """Block until `job` is done. Each calling thread has its own `lane`, from 0."""

    def close(self) -> None: ...


class LocalPool:
    """Workers on this machine, no more than `task_count` of them."""

    def __init__(self, plan: Plan, task_count: int) -> None:
        worker_count, self._threads = allocate_cores(plan.settings.jobs, plan.detection, task_count)
        self._servers = InferenceServers(plan.detection)
        self._workers = [Worker(self._threads) for _ in range(worker_count)]

    def get_capacity(self) -> int:
        return len(self._workers)

    def run_job(self, lane: int, job: Job, report_progress: ProgressCallback) -> Outcome:
        job = _assign_resources(job, self._threads, self._servers.get_worker_device(lane))
        return self._workers[lane].run_job(job, report_progress)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
        self._servers.close()


class ClusterPool:
    """Each thread of the cluster stands for one core, and keeps one worker."""

    def __init__(self, plan: Plan) -> None:
        from distributed import Client

        self._settings, self._address = plan.settings, plan.settings.scheduler
        timeout = BATCH_LIMITS.connect_timeout_seconds
        try:
            self._client = Client(self._address, timeout=timeout, set_as_default=False)
        except (OSError, ValueError) as error:
            raise FgbrError(f"{self._address}: no dask scheduler answers there") from error
        self._thread_count = 0
        # Batches with equal networks and devices share a machine's inference servers.
        options = plan.get_detection_options()
        self._servers_key = compute_key(
            options.get("weights"), plan.detection.device, plan.detection.engine
        )
        self._last_poll_time, self._last_worker_time = -math.inf, time.monotonic()

    def get_capacity(self) -> int:
        if (now := time.monotonic()) >= self._last_poll_time + _POLL_INTERVAL_SECONDS:
            self._last_poll_time = now
            if self._client.status != "running":
                raise self._create_disconnect_error()
            try:
                self._thread_count = sum(self._client.nthreads().values())
            except OSError as error:
                raise self._create_disconnect_error() from error
            timeout = self._settings.timeout
            if self._thread_count:
                self._last_worker_time = now
            elif now > self._last_worker_time + timeout:
                raise FgbrError(
                    f"{self._address}: the cluster has had no workers for {timeout:g} s"
                )
        return self._settings.jobs or self._thread_count

    def run_job(self, lane: int, job: Job, report_progress: ProgressCallback) -> Outcome:
        from distributed import KilledWorker
        from distributed.client import ClosedClientError

        try:
            return self._client.submit(
                run_on_cluster, _OpaqueJob(job, self._servers_key), pure=False
            ).result()
        except KilledWorker:
            return Failure("each cluster worker that took it died")
        except (CancelledError, ClosedClientError, OSError, RuntimeError) as error:
            raise self._create_disconnect_error() from error

    def close(self) -> None:
        self._client.close()

    def _create_disconnect_error(self) -> FgbrError:
        return FgbrError(f"{self._address}: the scheduler was lost; run the same command to resume")


class _OpaqueJob:
    """dask takes dataclasses apart to look for futures in them, and pickles other objects whole."""

    def __init__(self, job: Job, servers_key: str) -> None:
        self.job, self.servers_key = job, servers_key


_thread_state = threading.local()
_worker_indices = count()
_servers_lock = threading.Lock()
_servers: dict[str, InferenceServers] = {}  # those of this dask worker's latest batch


def run_on_cluster(wrapper: _OpaqueJob) -> Outcome:
    """Run a job in the worker process that belongs to the calling dask thread."""
    job = wrapper.job
    detection, threads = job.plan.detection, job.plan.detection.threads or 1
    if not hasattr(_thread_state, "worker"):
        _thread_state.worker, _thread_state.index = Worker(threads), next(_worker_indices)
    with _servers_lock:
        if wrapper.servers_key not in _servers or not _servers[wrapper.servers_key].is_running:
            while _servers:
                _servers.popitem()[1].close()
            _servers[wrapper.servers_key] = InferenceServers(detection)
        device = _servers[wrapper.servers_key].get_worker_device(_thread_state.index)
    return _thread_state.worker.run_job(_assign_resources(job, threads, device), lambda _: None)


def _assign_resources(job: Job, threads: int, device: str) -> Job:
    detection = replace(job.plan.detection, threads=threads, device=device)
    return replace(job, plan=replace(job.plan, detection=detection))
