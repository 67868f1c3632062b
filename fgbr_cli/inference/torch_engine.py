"""The networks in torch, on CUDA or a CPU. `Engine` documents the methods."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fgbr_cli.errors import FgbrError
from fgbr_cli.inference.devices import GRAPH_LOCK, CapturedGraph, is_gpu, is_out_of_memory
from fgbr_cli.inference.torch_conversion import convert_picture
from fgbr_cli.inference.weights import Weights
from fgbr_cli.models.fgbr_net import FgbrNet
from fgbr_cli.models.refining import extract_crops
from fgbr_cli.models.tensors import upload_arrays
from fgbr_cli.structures import Array, Picture, Size

CUDA_BATCH_SIZE = 16  # frames
CUDA_DTYPE = torch.float16
MAX_CROP_BATCH_SIZE = 256
MAX_GRAPH_COUNT = 256  # inputs of further shapes run without a graph

_Result = TypeVar("_Result")


class TorchEngine:
    """On CUDA, it also converts the frames, and the networks run in float16 as captured graphs."""

    worker_count = 1

    def __init__(self, weights: Weights, device: torch.device, thread_count: int) -> None:
        torch.set_num_threads(thread_count)
        self.device = device
        self._is_cuda = is_gpu(device)
        self.max_batch_size = CUDA_BATCH_SIZE if self._is_cuda else 1
        self._dtype = CUDA_DTYPE if self._is_cuda else torch.float32
        net = FgbrNet(weights.recipe).load_arrays(weights.parameters).eval().requires_grad_(False)
        for layer in net.modules():
            # Batch norms stay in float32, since their variances can be outside float16's range.
            if isinstance(layer, nn.Conv2d | nn.Linear):
                layer.to(self._dtype)
        self._net = net.to(device).to(memory_format=torch.channels_last)
        self._crop_side = weights.recipe.crop
        # Halved for a stage whenever a batch does not fit in memory.
        self._batch_limits = {
            "gating": CUDA_BATCH_SIZE,
            "refining": MAX_CROP_BATCH_SIZE,
            "classifying": MAX_CROP_BATCH_SIZE,
        }
        self._graphs: dict[object, tuple[list[Tensor], CapturedGraph]] = {}
        if self._is_cuda:
            self._graph_pool = torch.cuda.graph_pool_handle()
            self._capture_stream = torch.cuda.Stream(device)

    def load_models(self, input_sizes: Sequence[Size]) -> None:
        """The constructor has loaded them."""

    def upload(self, image: Array) -> Tensor:
        return upload_arrays([image], self.device)[0]

    def download(self, image: Tensor) -> Array:
        return image.cpu().numpy()

    def convert_picture(self, picture: Picture, size: Size) -> Tensor | None:
        # On a CPU, OpenCV is faster.
        return convert_picture(picture, size, self.device) if self._is_cuda else None

    def compute_foreground(self, image: Tensor, background: Tensor) -> Tensor:
        return image.maximum(background) - image.minimum(background)

    def create_canvas(self, size: Size) -> Tensor:
        return torch.zeros((*size[::-1], 3), dtype=torch.uint8, device=self.device)

    def flip(self, image: Tensor) -> Tensor:
        return image.flip(1)

    def resize(self, image: Tensor, size: Size) -> Tensor:
        if image.shape[1::-1] == size:
            return image
        planes = functional.interpolate(_to_nchw(image[None]).float(), size[::-1], mode="bilinear")
        return planes[0].permute(1, 2, 0).round().byte()

    def crop(self, image: Tensor, window: Array, side: int) -> Tensor:
        crops = extract_crops(_to_nchw(image[None]), self.upload(window[None, None]).float(), side)
        return crops[0].permute(1, 2, 0).round().byte()

    def run_gating(
        self, images: Sequence[Tensor], foregrounds: Sequence[Tensor], min_logit: float
    ) -> list[tuple[Array, Array, Array]]:
        def run_batch(indices: list[int], rows: slice) -> dict[int, tuple[Array, Array, Array]]:
            indices = indices[rows]
            batches = (torch.stack([each[i] for i in indices]) for each in (images, foregrounds))
            output = self._run_network(self._forward_gating, *batches)
            positions = (output[..., :-4].amax(-1) > min_logit).nonzero()
            table = self.download(torch.cat([positions, output[positions.unbind(1)]], 1))
            parts = np.split(table, np.searchsorted(table[:, 0], range(1, len(indices))))
            return {
                index: (part[:, 1].astype(int), part[:, 2:-4], part[:, -4:])
                for index, part in zip(indices, parts, strict=True)
            }

        indices_by_shape = defaultdict(list)
        outputs: dict[int, tuple[Array, Array, Array]] = {}
        for index, image in enumerate(images):
            indices_by_shape[image.shape].append(index)
        for indices in indices_by_shape.values():
            for part in self._run_in_batches("gating", len(indices), partial(run_batch, indices)):
                outputs |= part
        return [outputs[index] for index in range(len(images))]

    def run_refining(
        self,
        images: Sequence[Tensor],
        backgrounds: Sequence[Tensor],
        windows: Array,
        batch_indices: Array,
    ) -> tuple[Array, Array]:
        device_windows = self.upload(windows).float()

        def crop_rows(sources: Sequence[Tensor], rows: slice) -> Tensor:
            indices, counts = np.unique(batch_indices[rows], return_counts=True)
            groups = zip(indices, device_windows[rows].split(counts.tolist()), strict=True)
            return torch.cat(
                [
                    extract_crops(_to_nchw(sources[index][None]), group[None], self._crop_side)
                    for index, group in groups
                ]
            )

        return self._refine(
            len(windows), partial(crop_rows, images), partial(crop_rows, backgrounds)
        )

    def refine_crops(self, crops: Array, background_crops: Array) -> tuple[Array, Array]:
        """`run_refining` for (n, side, side, 3) uint8 crops that have been cut already."""

        def upload_rows(batch: Array, rows: slice) -> Tensor:
            return _to_nchw(self.upload(batch[rows]))

        return self._refine(
            len(crops), partial(upload_rows, crops), partial(upload_rows, background_crops)
        )

    def run_classifying(self, crops: Array) -> Array:
        def run_batch(rows: slice) -> Array:
            batch = self.upload(crops[rows])
            return self.download(self._run_network(self._forward_classifying, batch))

        return np.concatenate(self._run_in_batches("classifying", len(crops), run_batch))

    def _refine(
        self,
        crop_count: int,
        get_crops: Callable[[slice], Tensor],
        get_background_crops: Callable[[slice], Tensor],
    ) -> tuple[Array, Array]:
        def run_batch(rows: slice) -> Array:
            crops = get_crops(rows).to(self._dtype)
            others = get_background_crops(rows) if self._net.refining.pairwise else crops
            output = self._run_network(self._forward_refining, crops, others.to(self._dtype))
            return self.download(output)

        output = np.concatenate(self._run_in_batches("refining", crop_count, run_batch))
        return output[:, :-4], output[:, -4:]

    def _forward_gating(self, images: Tensor, foregrounds: Tensor) -> Tensor:
        inputs = (_to_nchw(batch).to(self._dtype) for batch in (images, foregrounds))
        return torch.cat(self._net.gating(*inputs), -1).float()

    def _forward_refining(self, crops: Tensor, background_crops: Tensor) -> Tensor:
        return torch.cat(self._net.refining(crops, background_crops), -1).float()

    def _forward_classifying(self, crops: Tensor) -> Tensor:
        assert self._net.classifying is not None
        return self._net.classifying(_to_nchw(crops).to(self._dtype)).float()

    def _run_in_batches(
        self, stage: str, row_count: int, run_batch: Callable[[slice], _Result]
    ) -> list[_Result]:
        """Call `run_batch` on consecutive slices, which are halved when memory runs out."""
        results, start = [], 0
        while start < row_count:
            batch_size = min(self._batch_limits[stage], row_count - start)
            try:
                results.append(run_batch(slice(start, start + batch_size)))
                start += batch_size
                continue
            except RuntimeError as error:  # it holds the batch's tensors until this block ends
                if not is_out_of_memory(error):
                    raise
            if batch_size == 1 and not self._graphs:
                message = f"device {self.device} has too little free memory for one frame"
                raise FgbrError(message, parameter="device")
            # A power of two, since a graph pads its batch to one.
            self._batch_limits[stage] = max(_round_up_to_power_of_two(batch_size) // 2, 1)
            self._release_graphs()
        return results

    def _release_graphs(self) -> None:
        if self._is_cuda:
            with GRAPH_LOCK:
                self._graphs.clear()
                self._graph_pool = torch.cuda.graph_pool_handle()
                torch.cuda.empty_cache()

    def _run_network(self, forward: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """On CUDA, replay a captured graph. Batches are padded to a power of two for fewer ones."""
        if not self._is_cuda:
            return forward(*inputs)
        count = len(inputs[0])
        shapes = [(_round_up_to_power_of_two(count), *tensor.shape[1:]) for tensor in inputs]
        key = (forward, *shapes)
        with GRAPH_LOCK, torch.cuda.device(self.device):
            if key in self._graphs:
                buffers, graph = self._graphs[key]
            elif len(self._graphs) < MAX_GRAPH_COUNT:
                buffers = [t.new_zeros(shape) for t, shape in zip(inputs, shapes, strict=True)]
                step = partial(forward, *buffers)
                graph = CapturedGraph(step, self._graph_pool, self._capture_stream)
            else:
                return forward(*inputs)
            for buffer, tensor in zip(buffers, inputs, strict=True):
                buffer[:count].copy_(tensor)
            output = graph()[:count].clone()
            self._graphs[key] = buffers, graph
            return output


def _round_up_to_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _to_nchw(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2)
