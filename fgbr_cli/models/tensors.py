"""Transfers from NumPy to a torch device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fgbr_cli.structures import Array


def upload_arrays(arrays: Sequence[Array], device: torch.device) -> list[Tensor]:
    """Copy `arrays`, which have one dtype, to `device` in one asynchronous transfer."""
    sizes = [array.size for array in arrays]
    dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
    # A copy from pageable memory would synchronize. Torch reuses a pinned block after its copy.
    staging = torch.empty(sum(sizes), dtype=dtype, pin_memory=device.type == "cuda")
    for array, part in zip(arrays, staging.split(sizes), strict=True):
        part.numpy().reshape(array.shape)[...] = array
    parts = staging.to(device, non_blocking=True).split(sizes)
    return [part.view(array.shape) for array, part in zip(arrays, parts, strict=True)]
