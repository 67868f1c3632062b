"""Precision-recall plots."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from fgbr_cli.analysis.metrics.boxes import BoxScores

_MAX_LEGEND_ENTRIES = 10  # the color cycle repeats after that
_MAX_NAME_LENGTH = 40


def save_plot(path: Path, curves: Sequence[tuple[str, BoxScores]]) -> None:
    """Save one panel per IoU threshold. The suffix of `path` selects the image format."""
    thresholds = curves[0][1].settings.iou_thresholds
    figure = Figure(figsize=(5.5 * len(thresholds), 5), layout="constrained")
    panels = figure.subplots(1, len(thresholds), squeeze=False)[0]
    for axes, iou in zip(panels, thresholds, strict=True):
        for name, scores in curves:
            curve = scores.compute_curve(iou)
            short_name = name if len(name) <= _MAX_NAME_LENGTH else f"…{name[-_MAX_NAME_LENGTH:]}"
            label = f"AP {100 * scores.ap(iou):.1f}  {short_name}"
            if scores.rules.per_class and len(scores.class_counts) > 1:
                label += "\n(mean over classes; the curve pools them)"
            axes.plot(curve.recall, curve.precision, label=label)
        axes.set(title=f"IoU {iou}", xlabel="Recall", ylabel="Precision")
        axes.set(xlim=(0, 1), ylim=(0, 1.01))
        axes.grid(alpha=0.3)
        if len(curves) <= _MAX_LEGEND_ENTRIES:
            for text in axes.legend(loc="lower left", fontsize="small").get_texts():
                text.set_parse_math(False)  # a file name may contain dollar signs
    figure.savefig(path, dpi=120)
