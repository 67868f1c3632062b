"""Scores pairs of files, and collects the metrics as rows for a table or a scores file."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fgbr_cli.analysis.metrics.boxes import BoxScores
from fgbr_cli.analysis.metrics.inputs import BoxPair, are_masks, iter_box_pairs, iter_mask_pairs
from fgbr_cli.analysis.metrics.masks import score_masks
from fgbr_cli.analysis.metrics.rules import Comparison, build_comparison
from fgbr_cli.analysis.metrics.tracks import TrackCounts, has_tracks, score_tracks
from fgbr_cli.settings.evaluation import DEFAULT_EVALUATION, DEFAULT_SPLIT, EvaluationSettings

Row = dict[str, Any]  # the keys are those of the scores file


@dataclass
class Report:
    """Each section has one row per pair, then "mean" or "pooled" rows if there are several."""

    sections: dict[str, list[Row]] = field(default_factory=dict)  # boxes, classes, tracks, masks
    warnings: list[str] = field(default_factory=list)
    curves: list[tuple[str, BoxScores]] = field(default_factory=list)
    inputs: list[Path] = field(default_factory=list)

    def encode_json(self) -> bytes:
        """Encode the scores file. An undefined metric is null."""
        sections = {
            name: [
                {key: None if is_nan(value) else value for key, value in row.items()}
                for row in rows
            ]
            for name, rows in self.sections.items()
        }
        document = {"format": "fgbr-scores", "version": 1, **sections, "warnings": self.warnings}
        return json.dumps(document, indent=1).encode() + b"\n"


def is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def evaluate(
    pairs: Sequence[tuple[Path, Path]],
    *,
    conf: float,
    rules: str | None = None,
    split: str = DEFAULT_SPLIT,
    tracks: bool = True,
    settings: EvaluationSettings = DEFAULT_EVALUATION,
) -> Report:
    """Compute every metric of `fgbr eval`.

    Args:
        pairs: (ground truth, result) paths: boxes, masks, or two directories of recordings.
        conf: The score threshold of the reported operating point. AP and tracks use every box.
        rules: "detrac", "mot", "coco" or "model". The default is that of the labels' format.
        split: The images to take from a YOLO data.yaml.
        tracks: Whether to score track ids where both sides have them.
        settings: IoU thresholds and limits.
    """
    report = Report()
    comparisons: list[tuple[Row, Comparison]] = []  # each with the columns that identify it
    mask_rows = []
    for truth_path, result_path in ((Path(truth), Path(result)) for truth, result in pairs):
        if are_masks(truth_path, result_path):
            report.inputs += [truth_path, result_path]
            identity = {"result": str(result_path), "truth": str(truth_path)}
            mask_rows.append(identity | score_masks(iter_mask_pairs(truth_path, result_path)))
            continue
        for pair in iter_box_pairs(truth_path, result_path, split):
            comparison = build_comparison(pair.labels, pair.result, rules, settings)
            report.inputs += [pair.labels.path, pair.result.path]
            report.warnings += _iter_warnings(pair, comparison)
            identity = {"result": str(pair.result.path), "truth": str(pair.labels.path)}
            comparisons.append((identity | {"rules": rules or pair.labels.rules}, comparison))
    if comparisons:
        _add_box_sections(report, comparisons, conf)
    if tracks:
        _add_track_section(report, comparisons)
    if mask_rows:
        metric_keys = [key for key in mask_rows[0] if key not in ("result", "truth")]
        report.sections["masks"] = mask_rows + _compute_mean_rows(mask_rows, metric_keys)
    report.sections = {name: rows for name, rows in report.sections.items() if rows}
    return report


def _iter_warnings(pair: BoxPair, comparison: Comparison) -> Iterator[str]:
    result, labels, settings = pair.result, pair.labels, comparison.settings
    if labels.rules == "model":
        yield f"{labels.path} is model-labelled: the metrics measure agreement, not accuracy"
    if not result.summary.complete:
        yield f"{result.path} is from a run that did not finish"
    if result.summary.gaps:
        yield f"{result.path} is from a video that could not be read completely"
    if result.source.width and result.summary.frames < len(labels.frames):
        yield (
            f"{result.path} has {result.summary.frames} frames and the labels "
            f"{len(labels.frames)}; objects in the others count as missed"
        )
    last_number = max(labels.frames, default=0)
    is_unlabelled = comparison.predictions.frame_numbers > last_number
    if is_unlabelled.sum() > settings.max_unlabelled_fraction * len(is_unlabelled):
        yield (
            f"{result.path} has {is_unlabelled.mean():.0%} of its boxes after frame {last_number}, "
            "the last with labels; they count as false positives"
        )
    scores = comparison.predictions.detections.scores
    if not len(scores):
        yield f"{result.path} has no {', '.join(labels.classes)} in the labelled frames"
    elif len(scores) > 1 and scores.min() == scores.max():
        yield f"{result.path} gives all its boxes one score, so AP cannot rank them"
    elif settings.max_lowest_score < scores.min() < scores.max():
        yield (
            f"{result.path} has no score under {scores.min():.2f}, which lowers AP; "
            "detect with a conf of 0.01"
        )


def _add_box_sections(
    report: Report, comparisons: list[tuple[Row, Comparison]], conf: float
) -> None:
    entries = [(identity, BoxScores([comparison])) for identity, comparison in comparisons]
    report.curves = [(identity["result"], scores) for identity, scores in entries]
    rows = [identity | _compute_box_metrics(scores, conf) for identity, scores in entries]
    thresholds = comparisons[0][1].settings.iou_thresholds
    rows += _compute_mean_rows(rows, list(map(_format_ap_key, thresholds)))
    if len(comparisons) > 1 and len({identity["rules"] for identity, _ in comparisons}) == 1:
        identity = {"result": "pooled", "rules": comparisons[0][0]["rules"]}
        pooled_scores = BoxScores([comparison for _, comparison in comparisons])
        entries.append((identity, pooled_scores))
        rows.append(identity | _compute_box_metrics(pooled_scores, conf))
    report.sections["boxes"] = rows
    report.sections["classes"] = [row for entry in entries for row in _iter_class_rows(*entry)]


def _compute_box_metrics(scores: BoxScores, conf: float) -> Row:
    thresholds = scores.settings.iou_thresholds
    object_count = scores.compute_curve(thresholds[0]).ground_truth_count
    row: Row = {"frames": scores.frame_count, "objects": object_count}
    row |= {_format_ap_key(iou): scores.ap(iou) for iou in thresholds}
    if scores.rules.averaged_ious:
        row["ap50_95"] = float(np.mean([scores.ap(iou) for iou in scores.rules.averaged_ious]))
    point, best_point = scores.get_operating_point(conf), scores.best()
    return row | {
        "conf": point.conf,
        "precision": point.precision,
        "recall": point.recall,
        "f1": point.f1,
        "false_positives_per_frame": point.false_positives_per_frame,
        "best_f1": best_point.f1,
        "best_conf": best_point.conf,
    }


def _iter_class_rows(identity: Row, scores: BoxScores) -> Iterator[Row]:
    aps = {_format_ap_key(iou): scores.class_ap(iou) for iou in scores.settings.iou_thresholds}
    for name, count in scores.class_counts.items():
        row = {"result": identity["result"], "class": name, "objects": count}
        yield row | {key: ap_by_class[name] for key, ap_by_class in aps.items()}


def _add_track_section(report: Report, comparisons: list[tuple[Row, Comparison]]) -> None:
    entries = []
    for identity, comparison in comparisons:
        # Model-labelled frames are too far apart to define id switches.
        if has_tracks(comparison) and identity["rules"] != "model":
            try:
                entries.append((identity, score_tracks(comparison)))
            except ValueError as error:
                report.warnings.append(f"{identity['result']}: tracks are not scored: {error}")
    if len(entries) > 1:
        pooled_counts = TrackCounts.sum_recordings([counts for _, counts in entries])
        entries.append(({"result": "pooled"}, pooled_counts))
    report.sections["tracks"] = [
        identity | counts.compute_metrics() for identity, counts in entries
    ]


def _compute_mean_rows(rows: list[Row], keys: list[str]) -> list[Row]:
    """Return one row of means over the defined values, or no row for fewer than two rows."""
    if len(rows) < 2:
        return []
    mean_row: Row = {"result": "mean"}
    for key in keys:
        values = [row[key] for row in rows if not is_nan(row[key])]
        mean_row[key] = sum(values) / len(values) if values else math.nan
    return [mean_row]


def _format_ap_key(iou: float) -> str:
    return f"ap{100 * iou:.0f}"
