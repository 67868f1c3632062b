"""Connected components, run-length encoded so that their cost follows the foreground."""

from typing import Any, NamedTuple

import numpy as np

from fgbr_cli.background.segmentation.bit_mask import BitMask
from fgbr_cli.jit import compile_pixel_kernel
from fgbr_cli.structures import Array


class Components(NamedTuple):
    runs: Array  # (n, 4) int32: y, start, end and label, in raster order
    label_count: int
    shape: tuple[int, ...]

    def sum_values(self, image: Array) -> Array:
        """Return the sum of a uint8 `image` over each component."""
        return _sum_runs(self.runs, self.label_count, image)

    def count_pixels(self) -> Array:
        runs = self.runs
        return np.bincount(runs[:, 3], runs[:, 2] - runs[:, 1], self.label_count)

    def select(self, keep_mask: Array) -> BitMask:
        """Return the components whose entry in the boolean `keep_mask` is set."""
        runs = self.runs.compress(keep_mask.take(self.runs[:, 3]), axis=0)
        return BitMask.from_runs(runs, self.shape)


def find_components(mask: BitMask, connectivity: int = 8) -> Components:
    """Label `mask`, in the order of each component's first pixel. `connectivity` is 4 or 8."""
    runs = mask.find_runs()
    return Components(runs, _label_runs(runs, int(connectivity == 8)), mask.shape)


def _find_root(parents: Array, index: Any) -> Any:
    while parents[index] != index:
        parents[index] = parents[parents[index]]
        index = parents[index]
    return index


@compile_pixel_kernel
def _label_runs(runs: Array, margin: int) -> int:
    """Write the labels, and return their count. Runs touch if they overlap with `margin` added."""
    parents, above = np.arange(len(runs)), 0
    for index in range(len(runs)):
        y, start, end = runs[index, 0] - 1, runs[index, 1] - margin, runs[index, 2] + margin
        while runs[above, 0] < y or (runs[above, 0] == y and runs[above, 2] <= start):
            above += 1
        other = above
        while runs[other, 0] == y and runs[other, 1] < end:
            first, second = _find_root(parents, other), _find_root(parents, index)
            parents[max(first, second)] = min(first, second)
            other += 1
    label_count = 0
    for index in range(len(runs)):  # a parent precedes its children
        if parents[index] == index:
            runs[index, 3] = label_count
            label_count += 1
        else:
            runs[index, 3] = runs[parents[index], 3]
    return label_count


@compile_pixel_kernel
def _sum_runs(runs: Array, label_count: int, image: Array) -> Array:
    sums = np.zeros(label_count, np.int64)
    for index in range(len(runs)):
        y, total = runs[index, 0], 0
        for i in range(runs[index, 1], runs[index, 2]):
            total += image[y, np.uint64(i)]
        sums[runs[index, 3]] += total
    return sums
