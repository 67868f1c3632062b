"""A boosted cascade for one camera, which proposes boxes in place of the first stage."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count
from typing import NamedTuple, Self

import cv2
import numpy as np

from fgbr_cli.detection.candidates import Candidates
from fgbr_cli.detection.confidence import PlattScaling, compute_alpha, compute_delta
from fgbr_cli.detection.haar import CHANNEL_COUNT, GRID_CELLS, WindowGrid, compute_channels
from fgbr_cli.detection.regions import find_contained_boxes
from fgbr_cli.errors import FgbrError
from fgbr_cli.geometry.boxes import compute_ioa, compute_iou
from fgbr_cli.geometry.suppression import fuse_boxes, run_nms
from fgbr_cli.settings.adapt import ConfidenceSettings
from fgbr_cli.settings.classes import STAGE_CLASSES
from fgbr_cli.structures import Array, Size

MAX_SIDE = 2048  # pixels of the channels, whose int32 integral must not overflow
_CONFIDENCE = ConfidenceSettings()
_SUPPRESSION_IOU = 0.4
_MAX_NESTED_IOA = 0.75
_MAX_WINDOW_COUNT = 2000  # of those that pass every stage, which are grouped
_MAX_PROPOSAL_COUNT = 48
_MIN_CONFIDENCE = 0.1  # of a proposal that is refined
_CONFIDENCE_WEIGHT = 0.4  # its exponent in the geometric mean with the second stage's score


class Stage(NamedTuple):
    """Eq. 1: a window passes if the sum of the stumps is at least `theta`."""

    features: Array  # (n, 9) int32, as in the module `haar`
    stumps: Array  # (n, 3) float32, as for `WindowGrid.run_stage`
    theta: Array  # a float32 scalar


class Cascade:
    """Scans the windows of `grid` that cover foreground. It has no state, so threads may share it.

    Args:
        scaling: from alpha to a proposal's confidence.
        lighting: (2, 2) minima and maxima of `measure_lighting`, within which it was trained.
    """

    def __init__(
        self, grid: WindowGrid, stages: Sequence[Stage], scaling: PlattScaling, lighting: Array
    ) -> None:
        self.grid, self.stages, self.scaling, self.lighting = grid, stages, scaling, lighting
        self._tables = [grid.scale_features(stage.features) for stage in stages]

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Load the result of `export_arrays`. It is validated, since the kernels check no index."""
        try:
            width, height = map(int, arrays["size"])
            shapes, stages = arrays["shapes"].astype(np.int32), []
            for index in count():
                if f"{index}.theta" not in arrays:
                    break
                features, stumps, theta = (arrays[f"{index}.{name}"] for name in Stage._fields)
                stumps, theta = stumps.astype(np.float32), theta.astype(np.float32).reshape(())
                stages.append(Stage(features.astype(np.int32), stumps, theta))
            _validate_cascade((width, height), shapes, stages)
            scaling = PlattScaling(*map(float, arrays["scaling"].reshape(2)))
            lighting = arrays["lighting"].reshape(2, 2)
            if not np.isfinite([scaling.a, scaling.b]).all():
                raise ValueError("the Platt parameters are not finite")
        except (KeyError, TypeError, ValueError) as error:
            raise FgbrError("the cascade in the weights is damaged") from error
        return cls(WindowGrid((width, height), shapes), stages, scaling, lighting)

    def export_arrays(self) -> dict[str, Array]:
        arrays = {
            "size": np.array(self.grid.size),
            "shapes": self.grid.shapes,
            "scaling": np.array([self.scaling.a, self.scaling.b]),
            "lighting": self.lighting,
        }
        for index, stage in enumerate(self.stages):
            arrays |= {f"{index}.{name}": value for name, value in stage._asdict().items()}
        return arrays

    def detect(
        self,
        image: Array,
        background: Array,
        regions: Array | None,
        refine_boxes: Callable[[Array], Candidates],
    ) -> Candidates | None:
        """Return the proposals, with the boxes and classes of the second stage.

        Returns None if the first stage must run instead: for a `background` that is `image` itself,
        as during a pan, or whose lighting is unlike that of the training, as at night.
        """
        foreground, lighting = cv2.absdiff(image, background), measure_lighting(background)
        is_trained = ((self.lighting[0] <= lighting) & (lighting <= self.lighting[1])).all()
        if not is_trained or not cv2.hasNonZero(foreground.reshape(len(image), -1)):
            return None
        proposals = self.propose(image, foreground, regions)
        proposals = proposals[proposals.scores >= _MIN_CONFIDENCE]
        refined = refine_boxes(proposals.boxes)
        factors = (proposals.scores / refined.scores) ** _CONFIDENCE_WEIGHT
        combined = Candidates(refined.boxes, refined.class_probabilities * factors[:, None])
        return combined[~_find_nested_boxes(combined.boxes, combined.scores)]

    def propose(self, image: Array, foreground: Array, regions: Array | None = None) -> Candidates:
        """Return one box for each object, best first, in the pixels of the RGB `image`.

        A cascade has no classes, so the first class holds the confidence. With `regions`, only
        the boxes within them are returned.
        """
        size = image.shape[1], image.shape[0]
        boxes, alphas = self.scan_channels(compute_channels(image, foreground, self.grid.size))
        boxes = boxes * np.tile(np.divide(size, self.grid.size, dtype=np.float32), 2)
        probabilities = np.zeros((len(boxes), len(STAGE_CLASSES)), np.float32)
        probabilities[:, 0] = self.scaling.compute_confidence(alphas)
        candidates = Candidates(boxes, probabilities)
        if regions is None:
            return candidates
        return candidates[find_contained_boxes(boxes, regions, size).sum(1) > 0]

    def scan_channels(self, channels: Array) -> tuple[Array, Array]:
        """Return the boxes of the groups of windows that pass every stage, and their alphas."""
        grid, rank = self.grid, _CONFIDENCE.neighbor_rank
        integral = grid.compute_integral(channels)
        windows = grid.find_foreground_windows(integral)
        margins: list[Array] = []
        for stage, table in zip(self.stages, self._tables, strict=True):
            margins.append(grid.run_stage(integral, windows, table, stage.stumps) - stage.theta)
            rows = np.flatnonzero(margins[-1] >= 0)
            windows, margins = windows.take(rows, 0), [each.take(rows) for each in margins]
        if len(windows) < rank:
            return np.zeros((0, 4), np.float32), np.zeros(0)
        all_margins = np.column_stack(margins)
        scores = all_margins.sum(1) + np.float32(1e-3)
        best = np.argsort(-scores, kind="stable")[:_MAX_WINDOW_COUNT]
        boxes, scores = grid.get_boxes(windows[best]), scores[best]
        deltas = compute_delta(all_margins[best])
        leaders = run_nms(boxes, scores, np.zeros(len(boxes), np.int32), _SUPPRESSION_IOU)
        leaders = leaders[: 2 * _MAX_PROPOSAL_COUNT]
        is_neighbor = compute_iou(boxes[leaders, None], boxes) >= _CONFIDENCE.neighbor_iou
        alphas = compute_alpha(is_neighbor * deltas, rank)
        boxes = fuse_boxes(boxes, is_neighbor * scores**2)
        rows = np.flatnonzero((alphas > 0) & ~_find_nested_boxes(boxes, scores[leaders]))
        rows = rows[np.argsort(-alphas[rows], kind="stable")[:_MAX_PROPOSAL_COUNT]]
        return boxes[rows], alphas[rows]


def measure_lighting(background: Array) -> Array:
    """Return the mean luma and the mean chroma of an RGB image, which is near 0 in infrared."""
    small = np.ascontiguousarray(background[::8, ::8])
    luma = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY)
    return np.array([luma.mean(), cv2.absdiff(small, cv2.merge([luma] * 3)).mean()])


def _find_nested_boxes(boxes: Array, scores: Array) -> Array:
    """Return which boxes lie within a better one or contain it, as parts and groups do."""
    ioas = compute_ioa(boxes[:, None], boxes)
    return ((np.maximum(ioas, ioas.T) > _MAX_NESTED_IOA) & (scores[:, None] < scores)).any(1)


def _validate_cascade(size: Size, shapes: Array, stages: Sequence[Stage]) -> None:
    widths, heights, first_tops, last_tops = shapes.astype(np.int64).T
    checks = [
        shapes.ndim == 2 and 0 < len(shapes) <= np.iinfo(np.int16).max,
        len(stages) > 0 and max(size) <= MAX_SIDE,
        ((widths >= 1) & (widths <= size[0]) & (heights >= 1)).all(),
        ((first_tops >= 0) & (first_tops <= last_tops) & (last_tops + heights <= size[1])).all(),
    ]
    for features, stumps, theta in stages:
        checks.append(len(stumps) > 0 and np.isfinite(stumps).all() and np.isfinite(theta))
        checks.append(features.shape == (len(stumps), 9) and stumps.shape == (len(stumps), 3))
        checks.append(
            ((features >= 0) & (features <= [CHANNEL_COUNT - 1] + [GRID_CELLS] * 8)).all()
        )
    if not all(checks):
        raise ValueError("a shape, a feature or a stump is out of range")
