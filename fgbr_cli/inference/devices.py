"""Selection of a torch device, and CUDA graphs."""

import gc
import logging
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from fgbr_cli.errors import FgbrError

# A process may capture one graph at a time, and no thread may synchronize the device meanwhile.
GRAPH_LOCK = threading.RLock()

_logger = logging.getLogger(__name__)


def select_device(name: str) -> torch.device:
    """Return the device for "cpu", "cuda", "cuda:N" or "auto", which prefers a working GPU.

    Raises `FgbrError` if a CUDA device that is named explicitly cannot run a convolution.
    """
    if name == "auto":
        try:
            return select_device("cuda" if torch.cuda.is_available() else "cpu")
        except FgbrError as error:
            _logger.warning("%s; using the CPU", error.message)
            return torch.device("cpu")
    device = torch.device(name)
    if device.type != "cuda":
        return device
    index, device_count = device.index or 0, torch.cuda.device_count()
    if index >= device_count:
        message = f"device {name}: torch finds {device_count} CUDA devices"
        raise FgbrError(message, parameter="device")
    device = torch.device("cuda", index)  # the current device differs from thread to thread
    try:
        torch.cuda.set_device(device)
        ones = torch.ones((1, 1, 3, 3), device=device)
        functional.conv2d(ones, ones).item()
    except Exception as error:  # such as a card that this build of torch has no kernels for
        raise FgbrError(f"device {name}: {describe_error(error)}", parameter="device") from error
    return device


def is_gpu(device: torch.device) -> bool:
    return device.type == "cuda"


def is_out_of_memory(error: RuntimeError) -> bool:
    """CUDA, cuBLAS and cuDNN also allocate outside torch's allocator, and raise other types."""
    markers = "out of memory", "ALLOC_FAILED", "ALLOCATION_FAILED"
    return isinstance(error, torch.OutOfMemoryError) or any(each in str(error) for each in markers)


def describe_error(error: Exception) -> str:
    """Return the first line of an error. CUDA's errors continue with debugging advice."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


class CapturedGraph:
    """Runs a step of fixed shapes a few times, then captures it as a CUDA graph and replays that.

    The networks are so small that launching their kernels takes longer than running them.

    Args:
        step: Reads its inputs from tensors that stay in place. A replay overwrites its result.
        pool: From `torch.cuda.graph_pool_handle`. Graphs that share one must not run at once, and
            each one's result must be copied before another runs.
        stream: The stream to capture on, which graphs that share a pool should share too.
    """

    WARM_UP_STEPS = 3

    def __init__(
        self, step: Callable[[], torch.Tensor], pool: Any = None, stream: Any = None
    ) -> None:
        self._step, self._pool = step, pool
        self._stream = stream or torch.cuda.Stream()
        self._graph: torch.cuda.CUDAGraph | None = None
        self._warm_up_count = 0
        # Each thread has its own cuDNN and cuBLAS handles, and creating one would end a capture.
        self._thread_state = threading.local()

    def __call__(self) -> torch.Tensor:
        with GRAPH_LOCK:
            if self._graph is None:
                is_thread_warm = getattr(self._thread_state, "is_warm", False)
                if self._warm_up_count < self.WARM_UP_STEPS or not is_thread_warm:
                    return self._run_warm_up_step()
                self._graph = self._capture_step()
            self._graph.replay()
            return self._result

    def _run_warm_up_step(self) -> torch.Tensor:
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(self._stream):
                result = self._step()
        finally:
            torch.cuda.synchronize()
        self._warm_up_count += 1
        self._thread_state.is_warm = True
        return result

    def _capture_step(self) -> torch.cuda.CUDAGraph:
        graph, was_gc_enabled = torch.cuda.CUDAGraph(), gc.isenabled()
        gc.disable()  # a collection could destroy another graph, which a capture does not allow
        try:
            # If the capture fails, `torch.cuda.graph` does not restore the thread's stream.
            with (
                torch.cuda.stream(self._stream),
                torch.cuda.graph(
                    graph, self._pool, self._stream, capture_error_mode="thread_local"
                ),
            ):
                self._result = self._step()
        finally:
            if was_gc_enabled:
                gc.enable()
        return graph
