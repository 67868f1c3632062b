"""Synthetic objects on known paths, written as detection files without fgbr's own writers."""

import csv
import json
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

FRAME = (640, 360)
LINE = "mid:320,0,320,360"
ZONE = "gate:200,100,400,100,400,300,200,300"


@dataclass
class SyntheticObject:
    """Moves linearly from each (time, x, y) to the next. x, y is the center of its bottom edge."""

    path: list[tuple[float, float, float]]
    track: int | None = 1
    label: str = "car"
    size: tuple[float, float] = (40, 30)
    score: float = 0.9
    jitter: float = 0.0  # pixels either way
    hidden: list[tuple[float, float]] = field(default_factory=list)  # intervals without a box

    def get_box(self, time):
        if not self.path[0][0] - 1e-6 <= time <= self.path[-1][0] + 1e-6:
            return None
        if any(start <= time < end for start, end in self.hidden):
            return None
        times, xs, ys = zip(*self.path, strict=True)
        x, y = np.interp(time, times, xs), np.interp(time, times, ys)
        if self.jitter:
            dx, dy = np.random.default_rng(round(time * 1000)).uniform(-1, 1, 2) * self.jitter
            x, y = x + dx, y + dy
        width, height = self.size
        return [float(x - width / 2), float(y - height), float(x + width / 2), float(y)]


def make_passing_object(start=0.0, seconds=4.0, y=200, leftwards=False, **attributes):
    """From x=120 to x=520, or back: across LINE half way, and in ZONE for half of the time."""
    first_x, last_x = (520, 120) if leftwards else (120, 520)
    return SyntheticObject([(start, first_x, y), (start + seconds, last_x, y)], **attributes)


def make_provenance(classes, conf=0.3):
    """Return the `source` fields of results that were searched for `classes`."""
    return {"provenance": {"version": "0.6.0", "weights": "0", "conf": conf, "classes": classes}}


def write_detections(
    path,
    objects,
    seconds=6,
    *,
    fps=10,
    offset=0.0,
    times=None,
    size=FRAME,
    source=(),
    summary=(),
    pan=(0, 0),
):
    """Write fgbr's JSON for the video from `offset` on.

    `source` and `summary` override fields. The frames in the interval `pan` are `camera_moving`.
    """
    times = [index / fps for index in range(round(seconds * fps))] if times is None else times
    lines = []
    for number, time in enumerate(times, 1):
        detections = [
            {"box": box, "label": each.label, "score": each.score, "track": each.track}
            for each in objects
            if (box := each.get_box(time + offset))
        ]
        frame = {"frame": number, "time": round(time, 6), "detections": detections}
        if pan[0] <= time < pan[1]:
            frame["camera_moving"] = True
        lines.append(json.dumps(frame))
    defaults = {"path": f"{path.stem}.mp4", "width": size[0], "height": size[1], "fps": fps}
    header = {"format": "fgbr-detections", "version": 1, "source": defaults | dict(source)}
    footer = json.dumps({"frames": len(lines), "gaps": []} | dict(summary))
    frames = ",\n".join(lines)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'{json.dumps(header)[:-1]},\n"frames": [\n{frames}\n],\n"summary": {footer}}}\n'
    )
    return path


def write_mot_results(path, objects, seconds=6, fps=10):
    with path.open("w") as file:
        for index in range(round(seconds * fps)):
            for each in objects:
                if box := each.get_box(index / fps):
                    track = -1 if each.track is None else each.track
                    row = index + 1, track, box[0] + 1, box[1] + 1, *each.size, each.score
                    print(*row, -1, -1, -1, sep=",", file=file)
    return path


def read_rows(result):
    """Parse the CSV that a command printed to stdout."""
    assert result.exit_code in (0, 3), result.stderr
    return list(csv.DictReader(result.stdout.splitlines()))


def sum_counts(result, *columns):
    """Return the non-zero totals by `columns`, or by direction."""
    totals = Counter()
    for row in read_rows(result):
        key = tuple(row[column] for column in columns or ["direction"])
        totals[key if len(key) > 1 else key[0]] += int(row["count"])
    return dict(+totals)
