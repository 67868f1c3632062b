"""Runs the engine's CUDA branches on torch's CPU device, with emulated graphs."""

from contextlib import contextmanager, nullcontext

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fgbr_cli.inference import devices, torch_engine

GPU = torch.device("cpu")  # recognized by identity, so any other CPU device remains a CPU
_SYNCHRONIZING_OPERATORS = {"_local_scalar_dense", "nonzero", "lift_fresh", "masked_select"}


class OperatorRecorder(TorchDispatchMode):
    def __init__(self, calls):
        super().__init__()
        self._calls = calls

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        assert operator.overloadpacket.__name__ not in _SYNCHRONIZING_OPERATORS, operator
        output = operator(*args, **(kwargs or {}))
        if not operator.is_view:
            self._calls.append((operator, args, kwargs or {}, output))
        return output


def emulate_gpu(monkeypatch):
    """Make engines on `GPU` take the CUDA path in float32. Returns the captured graphs."""
    captured_graphs = []

    class EmulatedGraph:
        """Like a CUDA graph, it runs no Python of its step, and reuses the captured tensors."""

        def replay(self):
            for operator, args, kwargs, output in self.calls:
                result = operator(*args, **kwargs)
                is_single = isinstance(output, torch.Tensor)
                for target, value in (
                    [(output, result)] if is_single else zip(output, result, strict=True)
                ):
                    target.copy_(value)

    @contextmanager
    def capture_graph(graph, pool, stream, capture_error_mode):
        graph.calls = []
        with OperatorRecorder(graph.calls):
            yield
        captured_graphs.append(graph)

    for name in "Stream", "graph_pool_handle", "synchronize", "empty_cache", "stream", "device":
        monkeypatch.setattr(torch.cuda, name, lambda *arguments: nullcontext())
    monkeypatch.setattr(torch.cuda, "CUDAGraph", EmulatedGraph)
    monkeypatch.setattr(torch.cuda, "graph", capture_graph)
    monkeypatch.setattr(devices.CapturedGraph, "WARM_UP_STEPS", 1)
    monkeypatch.setattr(torch_engine, "is_gpu", lambda device: device is GPU)
    monkeypatch.setattr(torch_engine, "CUDA_DTYPE", torch.float32)
    return captured_graphs
