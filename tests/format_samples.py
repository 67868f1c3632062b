"""Label and detection files for tests, in the layouts of the tools that produce them."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

from fgbr_cli.formats.detections import open_writer, select_format
from fgbr_cli.settings.classes import CLASSES, COLORS
from fgbr_cli.structures import Detections, FrameResult, Source, Summary

PERSON, BICYCLE, MOTORCYCLE, CAR, BUS, TRUCK, VAN, OBJECT = range(8)
SOURCE = Source("gate.mp4", 960, 540, fps=25.0)

DETRAC = """\
<?xml version="1.0" encoding="utf-8"?>
<sequence name="MVI_1">
  <sequence_attribute camera_state="unstable" sence_weather="sunny"/>
  <ignored_region>
    <box left="501" top="1" width="100" height="100"/>
  </ignored_region>
  <frame density="2" num="1">
    <target_list>
      <target id="1">
        <box left="11" top="21" width="40" height="30"/>
        <attribute orientation="1" speed="2" truncation_ratio="0" vehicle_type="van"/>
      </target>
      <target id="2">
        <box left="101.5" top="21" width="80" height="60"/>
        <attribute vehicle_type="others"/>
        <occlusion><region_overlap left="1" top="1" width="2" height="2"/></occlusion>
      </target>
    </target_list>
  </frame>
  <frame density="1" num="3">
    <target_list>
      <target id="7">
        <box left="201" top="21" width="80" height="60"/>
        <attribute vehicle_type="bus"/>
      </target>
    </target_list>
  </frame>
</sequence>
"""

# A pedestrian, an occluded pedestrian, one that is not considered, a reflection and a car.
MOT = """\
1,1,11,21,20,50,1,1,0.9
2,1,13,21,20,50,1,1,1
1,2,101,21,20,50,1,1,0.1
1,3,201,21,20,50,0,1,1
1,4,301,21,20,50,0,12,1
1,5,401,21,60,40,0,3,1
"""

CVAT = """\
<?xml version="1.0" encoding="utf-8"?>
<annotations>
  <version>1.1</version>
  <meta>
    <task>
      <name>gate</name><size>4</size><mode>interpolation</mode>
      <start_frame>0</start_frame><stop_frame>3</stop_frame><frame_filter></frame_filter>
      <labels>
        <label><name>vehicle</name>
          <attributes><attribute><name>type</name><values>car
motorbike</values></attribute></attributes>
        </label>
        <label><name>dog</name></label>
      </labels>
    </task>
    <source>gate.mp4</source>
  </meta>
  <track id="0" label="vehicle">
    <box frame="0" outside="0" occluded="0" keyframe="1" xtl="10" ytl="20" xbr="50" ybr="60">
      <attribute name="type">motorbike</attribute>
    </box>
    <box frame="1" outside="1" occluded="0" keyframe="1" xtl="10" ytl="20" xbr="50" ybr="60"/>
  </track>
  <track id="1" label="dog">
    <box frame="2" outside="0" xtl="1" ytl="2" xbr="5" ybr="6"/>
  </track>
</annotations>
"""

COCO = {
    "images": [{"id": 9, "file_name": "a.png"}, {"id": 0, "file_name": "b.png"}],
    "annotations": [
        {"id": 1, "image_id": 9, "category_id": 1, "bbox": [10, 20, 30, 40], "iscrowd": 0},
        {"id": 2, "image_id": 9, "category_id": 2, "bbox": [50, 5, 40, 60], "iscrowd": 1},
        {"id": 3, "image_id": 0, "category_id": 2, "bbox": [100, 20, 40, 80]},
        {"id": 4, "image_id": 0, "category_id": 3, "bbox": [1, 1, 5, 5], "segmentation": [[1, 2]]},
    ],
    "categories": [
        {"id": 1, "name": "Car"},
        {"id": 2, "name": "pedestrians"},
        {"id": 3, "name": "dog"},
    ],
}

VARIATIONS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \n\n"),
    "spaces": lambda text: text.replace(",", " , "),
    "letter case": lambda text: text.replace("car", "CAR").replace("bus", "Bus"),
    "no last newline": str.rstrip,
}


def write_file(path: Path, content) -> Path:
    """Write a string unchanged, and any other value as JSON."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def write_image(path: Path, size=(100, 80), **options) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size).save(path, **options)
    return path


def write_results(path: Path, results, format_name=None, source=SOURCE, summary=None) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as stream:
        writer = open_writer(stream, select_format(path, format_name), source)
        for result in results:
            writer.write(result)
        writer.close(summary or Summary(len(results)))
    return path


def create_results(*frames):
    """Number the `Detections` in `frames` from 1, at 25 fps."""
    return [FrameResult(index + 1, index / 25, each) for index, each in enumerate(frames)]


def create_random_boxes(rng, count, extent=200):
    top_left = rng.uniform(0, extent, (count, 2))
    return np.hstack([top_left, top_left + rng.uniform(15, 80, (count, 2))]).astype(np.float32)


def create_random_results(seed=0, frame_count=6):
    """The first and last frames have tracked boxes; the second is empty."""
    rng = np.random.default_rng(seed)
    return create_results(
        *(
            Detections.create(
                create_random_boxes(rng, count),
                rng.random(count),
                rng.integers(len(CLASSES), size=count),
                3 * np.arange(count),
                rng.random(count) < 0.5,
                rng.integers(len(COLORS), size=(count, 2)) * rng.integers(2, size=(count, 2)),
            )
            for count in (4, 0, *rng.integers(2, 6, frame_count - 2))
        )
    )


def dump_results(results):
    """Convert results to plain values, which compare with ==."""
    return [(each.number, round(each.time, 6), _dump_rows(each.detections)) for each in results]


def dump_labels(labels):
    return {
        number: (_dump_rows(frame.objects), frame.ignored.tolist())
        for number, frame in labels.frames.items()
    }


def _dump_rows(detections):
    names = "boxes", "scores", "labels", "tracks", "interpolated", "colors"
    return list(zip(*(getattr(detections, name).tolist() for name in names), strict=True))
