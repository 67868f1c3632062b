"""The class and colors of a track, from a few of its best views."""

import math

import numpy as np

from fgbr_cli.geometry.boxes import get_areas, scale_boxes
from fgbr_cli.geometry.transforms import crop_picture
from fgbr_cli.inference.engine import Engine
from fgbr_cli.settings.classes import CLASS_GROUPS, CLASSES, LABELS, TWO_WHEELERS
from fgbr_cli.settings.tracking import AttributeSettings
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import NO_TRACK, Array, Detections, Picture, Size
from fgbr_cli.tracking.colors import compute_color_evidence, select_colors

_GROUPS = np.array(CLASS_GROUPS[: len(CLASSES)])
_CAR, _VAN = LABELS.index("car"), LABELS.index("van")
_IS_CLASSIFIED = np.isin(_GROUPS, _GROUPS[[_CAR, *TWO_WHEELERS]])  # indexed like CLASSES


class AttributeSampler:
    """Accumulates evidence in the attribute fields of tracks, which have `TRACK_DTYPE`."""

    def __init__(
        self, engine: Engine, recipe: Recipe, source_size: Size, settings: AttributeSettings
    ) -> None:
        self._engine, self._recipe, self._settings = engine, recipe, settings
        self._limits = np.tile(source_size, 2)
        self._color_time = -math.inf

    def sample_classes(
        self, tracks: Array, detections: Detections, picture: Picture, is_continuous: Array
    ) -> None:
        """Classify the vehicles and two-wheelers whose view is clearly their best so far.

        `detections` are the tracks' boxes in the pixels of `picture`. A track with no id waits
        for a later view if it `is_continuous` with the previous frame, which no still is.
        """
        if not self._recipe.has_classifier:
            return
        settings, qualities = self._settings, self._compute_qualities(detections)
        is_selected = qualities > tracks["best_quality"] * settings.min_quality_gain
        is_selected &= (tracks["id"] != NO_TRACK) | (
            ~is_continuous & (detections.scores >= settings.min_tentative_score)
        )
        is_selected &= get_areas(detections.boxes) >= settings.min_classified_size**2
        is_selected &= _IS_CLASSIFIED[tracks["class_votes"][:, : len(CLASSES)].argmax(1)]
        if not is_selected.any():
            return
        windows = scale_boxes(detections.boxes[is_selected], self._recipe.classifier_context)
        side = self._recipe.classifier_crop
        crops = [crop_picture(picture, window, side) for window in windows / self._limits]
        weights = qualities[is_selected] ** 2
        tracks["class_logits"][is_selected] += (
            self._engine.run_classifying(np.array(crops)) * weights[:, None]
        )
        tracks["class_weight"][is_selected] += weights
        tracks["best_quality"][is_selected] = qualities[is_selected]

    def sample_colors(
        self,
        tracks: Array,
        detections: Detections,
        image: Array,
        background: Array,
        time: float,
    ) -> None:
        """Add color evidence from `image` and its `background`, which have one size."""
        settings, counts = self._settings, tracks["color_sample_count"]
        # Between the regular samples, only a new track is sampled.
        is_recent = 0 <= time - self._color_time < settings.color_interval
        is_selected = counts < (1 if is_recent else settings.max_color_samples)
        is_selected &= tracks["id"] != NO_TRACK
        if not is_selected.any():
            return
        is_selected &= self._compute_qualities(detections) > 0
        if not is_selected.any():
            return
        if not is_recent:
            self._color_time = time
        boxes = detections.boxes / self._limits * np.tile(image.shape[1::-1], 2)
        labels = tracks["class_votes"][is_selected].argmax(1)
        evidence = compute_color_evidence(image, background, boxes[is_selected], labels, boxes)
        tracks["color_evidence"][is_selected] += evidence
        tracks["color_sample_count"][is_selected] += 1

    def get_attributes(self, tracks: Array) -> tuple[Array, Array]:
        """Return the tracks' (n,) labels and (n, 2) colors.

        The detector decides the class group. Within it, the classifier's log probabilities are
        added to the detector's, for which a van is a car.
        """
        settings, votes = self._settings, tracks["class_votes"][:, : len(CLASSES)].copy()
        labels, is_sampled = votes.argmax(1), tracks["class_weight"] > 0
        if is_sampled.any():
            votes[:, _VAN] = votes[:, _CAR]
            prior = np.log(votes / votes.max(1, keepdims=True) + settings.vote_smoothing)
            logits = tracks["class_logits"] / tracks["class_weight"].clip(1e-9)[:, None]
            logits += settings.detector_weight * prior
            logits[:, _VAN] += settings.van_logit_offset
            logits[_GROUPS[labels, None] != _GROUPS] = -np.inf
            labels = np.where(is_sampled & _IS_CLASSIFIED[labels], logits.argmax(1), labels)
        return labels, select_colors(tracks["color_evidence"])

    def _compute_qualities(self, detections: Detections) -> Array:
        """Return how informative each view is. It is 0 for one that must not be sampled."""
        settings, boxes = self._settings, detections.boxes
        is_truncated = ((boxes[:, :2] < 2) | (boxes[:, 2:] > self._limits[2:] - 2)).any(1)
        qualities = np.sqrt(get_areas(boxes)).clip(None, settings.max_useful_size)
        qualities *= np.where(is_truncated, settings.truncated_quality, 1) * detections.scores
        return qualities * ((detections.scores >= settings.min_score) & ~detections.interpolated)
