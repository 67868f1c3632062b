"""The networks in INT8 on a CPU, without torch. `Engine` documents the methods."""

import threading
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import numpy as np
import openvino as ov

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.host_engine import HostEngine, crop_batch
from fgbr_cli.inference.weights import Weights
from fgbr_cli.storage.atomic import write_atomically
from fgbr_cli.storage.cache import compute_cache_key, get_cache_directory
from fgbr_cli.structures import Array, Size

MAX_WORKER_COUNT = 3  # a stream seldom has more requests in flight
CROP_BATCH_SIZE = 4
MAX_MODEL_COUNT = 8  # of the compiled shapes that stay loaded, at about 25 MB each

# OpenVINO's first conversion to NumPy deadlocks if two threads make it at once.
_ = ov.Tensor(np.zeros(1, np.uint8)).data


class _Request:
    """An inference request with views of its tensors, which is cheaper than setting new ones."""

    def __init__(self, model: ov.CompiledModel) -> None:
        self._request = model.create_infer_request()
        self._inputs = [tensor.data for tensor in self._request.input_tensors]
        self._outputs = [tensor.data for tensor in self._request.output_tensors]

    def run(self, inputs: Sequence[Array]) -> tuple[Array, ...]:
        for buffer, array in zip(self._inputs, inputs, strict=True):
            buffer[...] = array
        self._request.infer(share_outputs=True)
        return tuple(buffer.copy() for buffer in self._outputs)


_Shape = tuple[int, ...]
_Pool = tuple[ov.CompiledModel, list[_Request]]  # a model and its idle requests


class OpenVinoEngine(HostEngine):
    """Each input shape has its own compiled model, which runs faster than a dynamic one."""

    max_batch_size = 1

    def __init__(self, weights: Weights, thread_count: int) -> None:
        self.worker_count = min(MAX_WORKER_COUNT, thread_count)
        self._weights, self._thread_count = weights, thread_count
        self._core = ov.Core()
        self._get_cached_pool = lru_cache(MAX_MODEL_COUNT)(self._create_pool)
        self._compile_locks: dict[tuple[str, _Shape], threading.Lock] = {}

    def load_models(self, input_sizes: Sequence[Size]) -> None:
        crop_shape = CROP_BATCH_SIZE, self._weights.recipe.crop, self._weights.recipe.crop, 3
        first, *others = (("gating", (1, height, width, 3)) for width, height in input_sizes)
        for name, shape in first, ("refining", crop_shape), *others:
            self._get_pool(name, shape)

    def run_gating(
        self, images: Sequence[Array], foregrounds: Sequence[Array], min_logit: float
    ) -> list[tuple[Array, Array, Array]]:
        outputs = []
        for image, foreground in zip(images, foregrounds, strict=True):
            (logits,), (deltas,) = self._run_model("gating", image[None], foreground[None])
            indices = _find_rows_above(logits, min_logit)
            outputs.append((indices, logits[indices], deltas[indices]))
        return outputs

    def run_refining(
        self,
        images: Sequence[Array],
        backgrounds: Sequence[Array],
        windows: Array,
        batch_indices: Array,
    ) -> tuple[Array, Array]:
        recipe, count = self._weights.recipe, len(windows)

        def crop_all(sources: Sequence[Array]) -> Array:
            crops = crop_batch(sources, windows, batch_indices, recipe.crop)
            if padding_count := -count % CROP_BATCH_SIZE:
                crops = np.concatenate([crops, crops[:1].repeat(padding_count, 0)])
            return crops.reshape(-1, CROP_BATCH_SIZE, *crops.shape[1:])

        crops = crop_all(images)
        background_crops = crop_all(backgrounds) if recipe.non_local == "pairwise" else crops
        pairs = zip(crops, background_crops, strict=True)
        batches = [self._run_model("refining", *pair) for pair in pairs]
        logits, deltas = map(np.concatenate, zip(*batches, strict=True))
        return logits[:count], deltas[:count]

    def run_classifying(self, crops: Array) -> Array:
        return np.concatenate([self._run_model("classifying", crop[None])[0] for crop in crops])

    def _run_model(self, name: str, *inputs: Array) -> tuple[Array, ...]:
        model, idle_requests = self._get_pool(name, inputs[0].shape)
        try:
            request = idle_requests.pop()
        except IndexError:
            request = _Request(model)
        outputs = request.run(inputs)
        idle_requests.append(request)
        return outputs

    def _get_pool(self, name: str, shape: _Shape) -> _Pool:
        with self._compile_locks.setdefault((name, shape), threading.Lock()):
            return self._get_cached_pool(name, shape)

    def _create_pool(self, name: str, shape: _Shape) -> _Pool:
        try:
            return self._load_model(name, shape), []
        except (KeyError, RuntimeError) as error:
            message = "the weights hold no usable INT8 graph, so they need the torch engine"
            raise FgbrError(message, parameter="engine") from error

    def _load_model(self, name: str, shape: _Shape) -> ov.CompiledModel:
        """Import the compiled model from the cache, which is four times as fast as compiling it."""
        xml, parameters = (self._weights.graphs[f"{name}.{part}"] for part in ("xml", "bin"))
        # Each stream takes time to load, and the networks on crops seldom run at once.
        stream_count = self.worker_count if name == "gating" else 1
        options = {
            "NUM_STREAMS": stream_count,
            "INFERENCE_NUM_THREADS": self._thread_count * stream_count // self.worker_count,
            "ENABLE_CPU_PINNING": False,  # the decoder and other processes share these cores
            "INFERENCE_PRECISION_HINT": "f32",  # bf16 would round the box edges
        }
        platform = ov.__version__, self._core.get_property("CPU", "FULL_DEVICE_NAME")
        key = compute_cache_key(zlib.crc32(xml.data), zlib.crc32(parameters.data), shape, platform)
        with suppress(OSError, RuntimeError):
            contents = (get_cache_directory("graphs") / f"{key}.blob").read_bytes()
            # OpenVINO does not check a blob's data, so its checksum follows it.
            if (blob := contents[:-4]) and zlib.crc32(blob).to_bytes(4) == contents[-4:]:
                return self._core.import_model(blob, "CPU", options)
        model = self._core.read_model(xml.tobytes(), ov.Tensor(parameters))
        model.reshape({port: list(shape) for port in model.inputs})
        compiled = self._core.compile_model(model, "CPU", options)
        # Without a writable cache, every run compiles.
        with (
            suppress(OSError),
            write_atomically(get_cache_directory("graphs") / f"{key}.blob") as path,
        ):
            data = compiled.export_model().getvalue()
            path.write_bytes(data + zlib.crc32(data).to_bytes(4))
        return compiled


def _find_rows_above(values: Array, threshold: float) -> Array:
    """Return the rows with a value above `threshold`. Reducing along a short axis is slower."""
    mask = np.zeros(len(values), bool)
    mask[(values.ravel() > threshold).nonzero()[0] // values.shape[1]] = True
    return mask.nonzero()[0]
