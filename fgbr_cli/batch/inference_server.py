"""One process for each GPU, which runs the networks for all workers in batches.

Decoding, the background, postprocessing and tracking stay in the workers. Each worker has its own
interpreter lock, and a decoder that crashes cannot take the GPU's process with it.
"""

import logging
import os
import pickle
import secrets
import subprocess
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Listener
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fgbr_cli.batch.resources import list_gpu_devices
from fgbr_cli.batch.workers import start_child_process
from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.engine import SHARED_DEVICE_PREFIX
from fgbr_cli.inference.weights import Weights, get_weights_path
from fgbr_cli.settings.batch import BATCH_LIMITS
from fgbr_cli.settings.detection import DetectionSettings

if TYPE_CHECKING:
    from fgbr_cli.inference.torch_engine import TorchEngine

_logger = logging.getLogger(__name__)


class Call(NamedTuple):
    """One client's request. Calls with equal `operation` can share a batch."""

    connection: Connection
    operation: tuple[Any, ...]  # the stage, and for "gating" its `min_logit`
    batches: tuple[Any, ...]  # one sequence of images or crops for each input of the stage


class InferenceServers:
    """A server on each GPU that `detection` selects. They exit with this process.

    With the device "auto", a GPU that fails its self-check is left out with a warning.
    """

    def __init__(self, detection: DetectionSettings) -> None:
        self._detection = detection
        self._processes: list[subprocess.Popen[bytes]] = []
        self._serving_processes: list[subprocess.Popen[bytes]] = []
        self._connections: list[Connection] = []
        self._device_names: list[str] = []
        try:
            self._start_servers(list_gpu_devices(detection))
        except BaseException:
            self.close()
            raise

    @property
    def is_running(self) -> bool:
        return all(process.poll() is None for process in self._serving_processes)

    def get_worker_device(self, worker_index: int) -> str:
        """Return the `device` setting for a worker. Workers take the servers in turn."""
        if self._device_names:
            return self._device_names[worker_index % len(self._device_names)]
        return "cpu" if self._detection.device == "auto" else self._detection.device

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        for process in self._processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(BATCH_LIMITS.heartbeat_seconds * 8)
            process.kill()
            with suppress(subprocess.TimeoutExpired):
                process.wait(BATCH_LIMITS.connect_timeout_seconds)

    def _start_servers(self, device_names: list[str]) -> None:
        key = secrets.token_bytes(32)
        for name in device_names:
            process = start_child_process(serve_inference, 1)
            self._processes.append(process)
            assert process.stdin is not None
            with suppress(OSError), process.stdin as pipe:
                pipe.write(pickle.dumps((replace(self._detection, device=name, threads=1), key)))
        for name, process in zip(device_names, self._processes, strict=True):
            assert process.stdout is not None
            reply: str | FgbrError = FgbrError(f"device {name}: its process could not start")
            with suppress(EOFError), process.stdout as pipe:
                reply = pickle.load(pipe)
            if isinstance(reply, str):
                self._serving_processes.append(process)
                self._connections.append(Client(reply, authkey=key))
                self._device_names.append(f"{SHARED_DEVICE_PREFIX}{key.hex()}:{reply}")
            elif self._detection.device == "auto" and reply.path is None:
                _logger.warning("%s; not using that device", reply.message)
            else:
                raise reply


def serve_inference() -> None:
    """The server's main function. It exits when its first client, the parent, disconnects."""
    reply_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not get into the reply
    settings, key = pickle.load(sys.stdin.buffer)
    with reply_pipe:
        try:
            engine = _create_engine(settings)
        except FgbrError as error:
            pickle.dump(error, reply_pipe)
            return
        listener = Listener(backlog=128, authkey=key)  # a Unix socket or a named pipe
        pickle.dump(listener.address, reply_pipe)
    calls: SimpleQueue[Call] = SimpleQueue()
    with listener, listener.accept() as parent:
        threading.Thread(target=_accept_clients, args=(listener, calls), daemon=True).start()
        threading.Thread(target=_answer_calls, args=(engine, calls), daemon=True).start()
        with suppress(EOFError, OSError):
            parent.recv()


def run_calls(engine: "TorchEngine", calls: list[Call]) -> list[Any]:
    """Run calls of one operation as one batch, and return each one's rows of the output."""
    stage, *arguments = calls[0].operation
    inputs = list(zip(*(call.batches for call in calls), strict=True))
    output: Any
    if stage == "gating":
        images, foregrounds = (list(map(engine.upload, chain(*parts))) for parts in inputs)
        output = engine.run_gating(images, foregrounds, *arguments)
    elif stage == "refining":
        output = np.hstack(engine.refine_crops(*map(np.concatenate, inputs)))
    else:
        output = engine.run_classifying(np.concatenate(inputs[0]))
    ends = np.cumsum([len(call.batches[0]) for call in calls]).tolist()
    return [output[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _create_engine(settings: DetectionSettings) -> "TorchEngine":
    import torch

    from fgbr_cli.inference.torch_engine import TorchEngine
    from fgbr_cli.pipeline.device_check import create_gpu_engine

    weights = Weights.load(get_weights_path(settings.weights))
    if settings.device == "cpu":
        return TorchEngine(weights, torch.device("cpu"), 1)
    return create_gpu_engine(weights, settings)


def _accept_clients(listener: Listener, calls: "SimpleQueue[Call]") -> None:
    def receive_calls(connection: Connection) -> None:
        with suppress(EOFError, OSError):
            while True:
                calls.put(Call(connection, *connection.recv()))

    with suppress(OSError):  # the listener has been closed
        while True:
            with suppress(AuthenticationError, EOFError, ConnectionError):  # a worker was killed
                connection = listener.accept()
                threading.Thread(target=receive_calls, args=(connection,), daemon=True).start()


def _answer_calls(engine: "TorchEngine", calls: "SimpleQueue[Call]") -> None:
    from fgbr_cli.inference.devices import describe_error

    while True:
        groups = defaultdict(list)
        for _ in range(max(calls.qsize(), 1)):  # all that arrived during the previous batch
            call = calls.get()
            groups[call.operation].append(call)
        for group in groups.values():
            try:
                replies = run_calls(engine, group)
            except Exception as error:  # CUDA's errors persist, so this ends the run
                message = f"device {engine.device} failed: {describe_error(error)}"
                replies = [FgbrError(message, parameter="device")] * len(group)
            for call, reply in zip(group, replies, strict=True):
                with suppress(OSError):
                    call.connection.send(reply)
