"""Measure how many labelled people `--redact` hides.

python benchmarks/redaction.py DIRECTORY...

Each directory holds video.mp4 and a MOTChallenge gt.txt. A box counts if it is a person, is at
least a quarter visible and lies partly in the frame. It is covered if the mask hides nine tenths
of its pixels in the frame.
"""

import argparse
from pathlib import Path

import numpy as np

from fgbr_cli import VideoReader
from fgbr_cli.analysis.redaction import Redactor
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.rendering import RedactionSettings

PERSON_CLASSES = (-1, 1, 2, 7, 8)  # unstated, pedestrian, on a vehicle, static, distractor


def read_person_boxes(path: Path) -> np.ndarray:
    """Return rows of frame number, x1, y1, x2, y2 in 0-based pixels."""
    rows = np.loadtxt(path, delimiter=",")
    if rows.shape[1] == 9:  # MOT16 and later state the class and the visibility
        rows = rows[np.isin(rows[:, 7], PERSON_CLASSES) & (rows[:, 8] >= 0.25)]
    corners = rows[:, 2:4] - 1
    return np.column_stack([rows[:, 0], corners, corners + rows[:, 4:6]])


def measure_coverage(directory: Path, redactor: Redactor) -> tuple[np.ndarray, float]:
    """Return the hidden fraction of each box, and the mean hidden fraction of the frames."""
    boxes, box_fractions, frame_fractions = read_person_boxes(directory / "gt.txt"), [], []
    with VideoReader(directory / "video.mp4") as reader:
        regions = redactor.find_regions(reader, reader.start, reader.end)
        for frame in reader:
            is_hidden = regions.compute_mask(frame.time) > 0
            frame_fractions.append(is_hidden.mean())
            frame_boxes = boxes[boxes[:, 0] == frame.number, 1:].round().clip(0).astype(int)
            for left, top, right, bottom in frame_boxes:
                if (pixels := is_hidden[top:bottom, left:right]).size:
                    box_fractions.append(pixels.mean())
    return np.array(box_fractions), float(np.mean(frame_fractions))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    redactor = Redactor(RedactionSettings(), DetectionSettings())
    for directory in parser.parse_args().directories:
        fractions, hidden_fraction = measure_coverage(directory, redactor)
        covered_count = int((fractions >= 0.9).sum())
        print(
            f"{directory.name}: {covered_count} of {len(fractions)} boxes covered "
            f"({covered_count / len(fractions):.2%}); {hidden_fraction:.0%} of the frame hidden"
        )
