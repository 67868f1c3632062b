"""Allocation of a machine's cores, memory and GPUs to workers."""

import os
from contextlib import suppress
from pathlib import Path

from fgbr_cli.inference.engine import count_usable_cores, is_cuda_selected
from fgbr_cli.settings.batch import BATCH_LIMITS
from fgbr_cli.settings.detection import DetectionSettings

_CGROUP_DIRECTORY = Path("/sys/fs/cgroup")  # a container sees its own limits here


def allocate_cores(
    worker_count: int | None, detection: DetectionSettings, task_count: int
) -> tuple[int, int]:
    """Return the number of workers and the threads of each. Processes scale better than threads."""
    core_count = _count_cores()
    if worker_count is None:
        memory_limit = _get_memory_bytes() // BATCH_LIMITS.worker_memory_bytes
        worker_count = min(core_count // (detection.threads or 1), memory_limit)
    worker_count = max(1, min(worker_count, task_count))
    return worker_count, detection.threads or max(1, core_count // worker_count)


def list_gpu_devices(detection: DetectionSettings) -> list[str]:
    """Return the names of the CUDA devices that `detection` selects: all, unless it names one."""
    if not is_cuda_selected(detection):
        return []
    import torch

    device_count = 0 if ":" in detection.device else torch.cuda.device_count()
    return [f"cuda:{index}" for index in range(device_count)] or [detection.device]


def _count_cores() -> int:
    with suppress(OSError, ValueError):
        quota, period = map(int, (_CGROUP_DIRECTORY / "cpu.max").read_text().split())
        return min(count_usable_cores(), -(-quota // period))
    return count_usable_cores()


def _get_memory_bytes() -> int:
    limits = [2**60]
    with suppress(AttributeError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):
        limits.append(int((_CGROUP_DIRECTORY / "memory.max").read_text()))
    return min(limits)
