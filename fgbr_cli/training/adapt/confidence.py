"""The confidence of the general detector, as a cascade of FG and BR, and the fit of Eq. 4."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit

from fgbr_cli.detection.confidence import PlattScaling, compute_alpha, compute_delta
from fgbr_cli.detection.detector import Detector
from fgbr_cli.geometry.boxes import compute_ioa, compute_iou
from fgbr_cli.inference.engine import Engine, create_engine
from fgbr_cli.inference.weights import Weights
from fgbr_cli.settings.adapt import ConfidenceSettings
from fgbr_cli.settings.classes import CLASS_GROUPS, LABELS
from fgbr_cli.settings.detection import PRESETS, DetectionSettings, StageSettings
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Array, Detections
from fgbr_cli.training.datasets import Example
from fgbr_cli.video.images import read_image
from fgbr_cli.video.picture import DecodedPicture

NOTES_KEY = "confidence"  # in `Weights.notes`
_DEFAULT_SETTINGS = ConfidenceSettings()


def fit_platt_scaling(alphas: Array, is_true: Array, min_precision: float) -> PlattScaling:
    """Fit by maximum likelihood, with Platt's smoothed targets, which keep `a` finite."""
    true_count, false_count = is_true.sum(), (~is_true).sum()
    targets = np.where(is_true, (true_count + 1) / (true_count + 2), 1 / (false_count + 2))

    def compute_loss(parameters: Array) -> float:
        exponent = parameters[0] * alphas + parameters[1]
        return float((np.logaddexp(0, exponent) - (1 - targets) * exponent).sum())

    bounds = [(None, -1e-3), (None, None)]
    scaling = PlattScaling(*minimize(compute_loss, [-1.0, 0.0], bounds=bounds).x.tolist())
    order = np.argsort(-alphas)
    precision = is_true[order].cumsum() / np.arange(1, len(order) + 1)
    accepted = order[(precision >= min_precision) & is_true[order] & (alphas[order] > 0)]
    if not len(accepted):
        return scaling
    return replace(scaling, threshold=float(scaling.compute_confidence(alphas[accepted[-1]])))


def get_platt_scaling(weights: Weights) -> PlattScaling | None:
    return PlattScaling(**weights.notes[NOTES_KEY]) if NOTES_KEY in weights.notes else None


class ConfidenceEstimator:
    def __init__(
        self, engine: Engine, recipe: Recipe, settings: ConfidenceSettings, stages: StageSettings
    ) -> None:
        self._engine, self._recipe, self._settings, self._stages = engine, recipe, settings, stages
        self._preset = replace(
            PRESETS["default"],
            max_refined_count=settings.max_detection_count,
            max_tile_count=0,
            coarse_area=0,
        )

    def compute_alphas(self, image: Array, background: Array) -> tuple[Detections, Array]:
        """Return the detections in `image` and their alphas, which are 0 without K neighbors."""
        settings, min_score = self._settings, self._stages.min_track_score
        size = image.shape[1], image.shape[0]
        detector = Detector(self._engine, self._recipe, self._preset, size, min_score, self._stages)
        inputs = detector.prepare_input(DecodedPicture.from_array(image), background)
        detections = detector.detect(inputs).detections[: settings.max_detection_count]
        candidates = detector.generate_candidates(inputs)
        neighbor_count = settings.neighbor_rank + 1  # one may fail the second stage
        if not len(detections) or len(candidates) < neighbor_count:
            return detections, np.zeros(len(detections))

        ious = compute_iou(detections.boxes[:, None], candidates.boxes * detector.to_source)
        is_neighbor = ious >= settings.neighbor_iou
        is_neighbor &= match_class_groups(detections.labels, candidates.labels)
        best = np.argsort(is_neighbor * -candidates.scores, 1)[:, :neighbor_count]
        is_neighbor = np.take_along_axis(is_neighbor, best, 1)
        scores = np.zeros((*best.shape, 2))
        if is_neighbor.any():
            neighbors = candidates[best[is_neighbor]]
            refined = detector.refine_boxes(inputs, neighbors.boxes)
            scores[is_neighbor] = np.column_stack([neighbors.scores, refined.scores])
        margins = logit(scores.clip(min_score, 0.999)) - logit(min_score)
        return detections, compute_alpha(compute_delta(margins), settings.neighbor_rank)

    def fit_scaling(self, examples: Iterable[Example]) -> PlattScaling:
        all_alphas, all_matches = [np.zeros(0)], [np.zeros(0, bool)]
        for example in examples:
            image = read_image(example.image)
            background = read_image(example.background) if example.background else image
            detections, alphas = self.compute_alphas(image, background)
            scale = np.divide(example.size or image.shape[1::-1], image.shape[1::-1])
            boxes, objects = detections.boxes * np.tile(scale, 2), example.truth.objects
            ious = compute_iou(boxes[:, None], objects.boxes)
            ious = ious * match_class_groups(detections.labels, objects.labels)
            is_matched = ious.max(1, initial=0) >= 0.5
            is_ignored = (compute_ioa(boxes[:, None], example.truth.ignored) > 0.5).any(1)
            is_labelled = np.isin(detections.labels, list(map(LABELS.index, example.classes)))
            is_scored = is_matched | (is_labelled & ~is_ignored)
            all_alphas.append(alphas[is_scored])
            all_matches.append(is_matched[is_scored])
        return fit_platt_scaling(
            np.concatenate(all_alphas), np.concatenate(all_matches), self._settings.seed_precision
        )


def calibrate_weights(
    weights: Weights, examples: Sequence[Example], settings: ConfidenceSettings = _DEFAULT_SETTINGS
) -> Weights:
    """Add the parameters of Eq. 4 and the seed threshold, fitted on a sample of `examples`."""
    examples = [example for example in examples if example.background] or examples
    indices = np.random.default_rng(0).permutation(len(examples))[
        : settings.calibration_image_count
    ]
    engine = create_engine(weights, DetectionSettings(device="cpu"))
    estimator = ConfidenceEstimator(engine, weights.recipe, settings, StageSettings())
    scaling = estimator.fit_scaling(examples[index] for index in indices)
    return replace(weights, notes=weights.notes | {NOTES_KEY: asdict(scaling)})


def match_class_groups(labels: Array, other_labels: Array) -> Array:
    """Return, for every pair, whether the classes belong to one group."""
    return np.take(CLASS_GROUPS, labels)[:, None] == np.take(CLASS_GROUPS, other_labels)
