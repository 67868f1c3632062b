"""An engine whose networks run in another process, which batches the calls of many clients."""

import threading
from collections.abc import Sequence
from multiprocessing.connection import Client
from typing import Any

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.host_engine import HostEngine, crop_batch
from fgbr_cli.inference.weights import Weights
from fgbr_cli.structures import Array, Size


class SharedEngine(HostEngine):
    """A client of the inference server that `device_name`, "shared:KEY:ADDRESS", stands for.

    It imports no torch and holds no GPU memory. `Engine` documents the methods.
    """

    worker_count = 2  # one thread prepares a call while the other waits for its reply
    max_batch_size = 4

    def __init__(self, weights: Weights, device_name: str) -> None:
        _, key, self._address = device_name.split(":", 2)
        self._key, self._recipe = bytes.fromhex(key), weights.recipe
        self._thread_state = threading.local()

    def load_models(self, input_sizes: Sequence[Size]) -> None:
        """The server has loaded them."""

    def run_gating(
        self, images: Sequence[Array], foregrounds: Sequence[Array], min_logit: float
    ) -> list[tuple[Array, Array, Array]]:
        return self._call_server(("gating", min_logit), images, foregrounds) if images else []

    def run_refining(
        self,
        images: Sequence[Array],
        backgrounds: Sequence[Array],
        windows: Array,
        batch_indices: Array,
    ) -> tuple[Array, Array]:
        crops = background_crops = crop_batch(images, windows, batch_indices, self._recipe.crop)
        if self._recipe.non_local == "pairwise":
            background_crops = crop_batch(backgrounds, windows, batch_indices, self._recipe.crop)
        output = self._call_server(("refining",), crops, background_crops)
        return output[:, :-4], output[:, -4:]

    def run_classifying(self, crops: Array) -> Array:
        return self._call_server(("classifying",), crops)

    def _call_server(self, operation: tuple[Any, ...], *batches: Any) -> Any:
        """Return one row of output for each row of the equally long `batches`."""
        try:
            if not hasattr(self._thread_state, "connection"):
                self._thread_state.connection = Client(self._address, authkey=self._key)
            self._thread_state.connection.send((operation, batches))
            reply = self._thread_state.connection.recv()
        except (EOFError, OSError) as error:
            raise FgbrError(
                "the GPU's process has stopped; run the same command to resume"
            ) from error
        if isinstance(reply, FgbrError):
            raise reply
        return reply
