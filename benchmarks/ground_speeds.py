"""Compare fgbr's speeds with those of labelled tracks, through the same calibration.

    python benchmarks/ground_speeds.py TRUTH RESULT.json SCENE.toml

The reference shares no code with fgbr's estimator: it is the median speed of a labelled track over
one-second intervals, without boxes at the frame's edge, and without those at over half a metre a
pixel if it has others. A track slower than 3 km/h is parked. A trajectory is matched to the
labelled track that it overlaps most, and compared with it over the time that they share.
"""

import sys
from collections import defaultdict

import numpy as np

from fgbr_cli.analysis.survey import Survey
from fgbr_cli.formats.labels import read_labels
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.geometry.boxes import compute_iou
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.structures import Array


def compute_reference_speed(boxes: dict[int, Array], layout: SceneLayout, fps: int) -> float:
    for max_resolution in 0.5, np.inf:
        points = {}
        for number, (x1, y1, x2, y2) in boxes.items():
            x = (x1 + x2) / 2
            point, below = layout.ground_plane.to_world([[x, y2], [x, y2 + 1]])
            is_inside = min(x1, y1, layout.size[0] - x2, layout.size[1] - y2) > 2
            if is_inside and np.linalg.norm(below - point) <= max_resolution:
                points[number] = point
        steps = [np.linalg.norm(points[n + fps] - points[n]) for n in points if n + fps in points]
        if steps:
            return 3.6 * float(np.median(steps))
    return 0.0


def compare_speeds(truth_path: str, result_path: str, scene_path: str) -> None:
    (labels,) = read_labels(truth_path)
    true_tracks: dict[int, dict[int, Array]] = defaultdict(dict)
    for number, frame in labels.frames.items():
        for track_id, box in zip(frame.objects.tracks, frame.objects.boxes, strict=True):
            true_tracks[int(track_id)][number] = box
    settings = TrajectorySettings(keep_samples=True)
    survey = Survey([result_path], load_scene(scene_path), settings=settings)
    layout, fps = survey.get_layout(survey.recordings[0]), survey.recordings[0].source.fps
    references = {k: compute_reference_speed(v, layout, round(fps)) for k, v in true_tracks.items()}
    errors = []
    for _, trajectory in survey:
        overlaps: dict[int, float] = defaultdict(float)
        for time, *box in trajectory.samples if trajectory.speed_kmh else ():
            for track_id, boxes in true_tracks.items():
                if (true_box := boxes.get(round(time * fps) + 1)) is not None:
                    overlaps[track_id] += compute_iou(np.array([box]), true_box[None]).item()
        track_id = max(overlaps, key=overlaps.get, default=0)
        if overlaps[track_id] > 0.3 * len(trajectory.samples) and references[track_id] >= 3:
            first, last = (time * fps + 1 for time in (trajectory.start_time, trajectory.end_time))
            boxes = {n: box for n, box in true_tracks[track_id].items() if first <= n <= last}
            reference = compute_reference_speed(boxes, layout, round(fps)) or references[track_id]
            errors.append(abs(trajectory.speed_kmh / reference - 1))
            print(f"{track_id:4} {reference:6.1f} {trajectory.speed_kmh:6.1f} km/h")
    moving_count = sum(speed >= 3 for speed in references.values())
    print(
        f"{len(errors)} speeds for {moving_count} moving tracks; difference: median "
        f"{np.median(errors):.1%}, maximum {max(errors):.1%}"
    )


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    compare_speeds(*sys.argv[1:])
