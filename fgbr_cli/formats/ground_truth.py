"""Groups the boxes of a label file, in any order, into labelled frames."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from fgbr_cli.formats import rows
from fgbr_cli.formats.detection_file import check_range
from fgbr_cli.settings.classes import OBJECT
from fgbr_cli.structures import Array, Detections, LabelledFrame

UNSCORED = -1  # the label of a box of another class, which only takes part in track matching

# frame number, x1, y1, x2, y2, label, track id, and whether a detector may miss the box
LabelRow = tuple[float, float, float, float, float, float, float, bool]


def build_labelled_frames(
    label_rows: Sequence[LabelRow] | Array,
    frame_numbers: Iterable[int] = (),
    image_paths: Mapping[int, Path] | None = None,
    ignored_regions: Array | None = None,
) -> dict[int, LabelledFrame]:
    """Build a frame for each number in `label_rows` or `frame_numbers`.

    Args:
        label_rows: One row per box, (n, 8) as in `LabelRow`.
        frame_numbers: Frames that are labelled even if they have no box.
        image_paths: For still images, the file of each frame number.
        ignored_regions: (m, 4) boxes that are ignored in every frame.
    """
    table = np.array(label_rows, float).reshape(-1, 8)
    table = table[np.argsort(table[:, 0], kind="stable")]
    is_scored = table[:, 5] != UNSCORED
    is_optional = (table[:, 7] != 0) | (table[:, 5] == OBJECT)
    required = _group_by_frame(table[is_scored & ~is_optional])
    optional = _group_by_frame(table[is_scored & is_optional])
    unscored = _group_by_frame(table[~is_scored])
    empty = Detections.create()
    regions = empty.boxes if ignored_regions is None else ignored_regions
    return {
        number: LabelledFrame(
            objects=required.get(number, empty),
            ignored=np.vstack([regions, optional[number].boxes]) if number in optional else regions,
            image=image_paths[number] if image_paths else None,
            optional=optional.get(number, empty),
            unscored=unscored[number].boxes if number in unscored else None,
        )
        for number in sorted({*frame_numbers, *required, *optional})
    }


def _group_by_frame(table: Array) -> dict[int, Detections]:
    # Some tools store a negative width and height for a box drawn from its bottom right corner.
    boxes = np.sort(check_range(table[:, 1:5]).reshape(-1, 2, 2), axis=1)
    detections = Detections.create(boxes, 1, table[:, 5], rows.convert_track_ids(table[:, 6]))
    return {number: detections[indices] for number, indices in rows.iter_runs(table[:, 0])}
