import csv
import io
import json
import tracemalloc
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
import pytest
from format_samples import (
    BUS,
    CAR,
    OBJECT,
    PERSON,
    SOURCE,
    VAN,
    VARIATIONS,
    create_random_results,
    create_results,
    dump_results,
    write_file,
    write_results,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from fgbr_cli.errors import FgbrError
from fgbr_cli.formats import rows
from fgbr_cli.formats.detections import open_writer, read_detections, select_format
from fgbr_cli.formats.json_file import JsonWriter
from fgbr_cli.settings.classes import COLORS
from fgbr_cli.settings.formats import CLASSLESS_FORMATS, FORMAT_SUFFIXES, FORMATS
from fgbr_cli.structures import Detections, FrameResult, Gap, Provenance, Source, Summary

THREE_BOXES = Detections.create(
    [[412.54, 88, 470.1, 131.2], [0, 0, 10, 20], [5, 5, 25, 45]],
    [0.93, 0.5, 0.25],
    [CAR, PERSON, BUS],
    [7, 0, 8],
    [False, False, True],
    [[COLORS.index("red"), 0], [0, COLORS.index("blue")], [0, 0]],
)
EMPTY = Detections.create()
READABLE_FORMATS = [name for name in FORMATS if name != "cvat"]
METADATA_FORMATS = [name for name in READABLE_FORMATS if name not in CLASSLESS_FORMATS]


def write_sample(tmp_path, name, results=None, **options):
    results = create_results(THREE_BOXES, Detections.create()) if results is None else results
    return write_results(tmp_path / f"a{FORMAT_SUFFIXES[name]}", results, name, **options)


def test_json_follows_the_contract(tmp_path):
    text = write_sample(tmp_path, "json").read_text()
    document = json.loads(text)
    assert (document["format"], document["version"]) == ("fgbr-detections", 1)
    source = {"path": "gate.mp4", "width": 960, "height": 540, "start_time": None, "fps": 25}
    assert source.items() <= document["source"].items()
    assert document["summary"] == {"frames": 2, "gaps": [], "complete": True}
    first, second = document["frames"]
    assert first["detections"] == [
        {
            "box": [412.5, 88, 470.1, 131.2],
            "label": "car",
            "score": 0.93,
            "track": 7,
            "colors": "red",
        },
        {"box": [0, 0, 10, 20], "label": "person", "score": 0.5, "track": None, "colors": "/blue"},
        {"box": [5, 5, 25, 45], "label": "bus", "score": 0.25, "track": 8, "interpolated": True},
    ]
    assert second == {"frame": 2, "time": 0.04, "detections": []}
    assert [json.loads(line.rstrip(",")) for line in text.splitlines()[2:4]] == [first, second]


def test_every_json_line_is_a_frame(tmp_path):
    lines = list(map(json.loads, write_sample(tmp_path, "jsonl").read_text().splitlines()))
    assert [line["frame"] for line in lines] == [1, 2]
    assert lines[0]["source"]["width"] == 960
    assert lines[1]["summary"]["frames"] == 2


def test_csv_has_a_row_for_each_box(tmp_path):
    table = list(csv.DictReader(write_sample(tmp_path, "csv").read_text().splitlines()))
    assert [(r["frame"], r["x1"], r["label"], r["track"], r["interpolated"]) for r in table] == [
        ("1", "412.5", "car", "7", "false"),
        ("1", "0.0", "person", "", "false"),
        ("1", "5.0", "bus", "8", "true"),
    ]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mot", "1,7,413.5,89.0,57.6,43.2,0.93,-1,-1,-1 1,8,6.0,6.0,20.0,40.0,0.25,-1,-1,-1"),
        (
            "mot-det",
            "1,-1,413.5,89.0,57.6,43.2,0.93,-1,-1,-1 1,-1,1.0,1.0,10.0,20.0,0.5,-1,-1,-1 "
            "1,-1,6.0,6.0,20.0,40.0,0.25,-1,-1,-1",
        ),
        ("detrac", "1,1,413.5,89.0,57.6,43.2,0.93 1,2,6.0,6.0,20.0,40.0,0.25"),
    ],
)
def test_benchmark_rows_count_from_one(tmp_path, name, expected):
    assert write_sample(tmp_path, name).read_text().split() == expected.split()


def test_pycocotools_loads_the_results(tmp_path):
    from pycocotools.coco import COCO

    truth = COCO(
        write_file(tmp_path / "t.json", {"info": {}, "images": [{"id": 1}], "categories": []})
    )
    loaded = truth.loadRes(str(write_sample(tmp_path, "coco"))).anns.values()
    assert [(each["category_id"], each["bbox"]) for each in loaded] == [
        (3, [412.5, 88, 57.6, 43.2]),
        (1, [0, 0, 10, 20]),
        (6, [5, 5, 20, 40]),
    ]


@pytest.mark.parametrize("name", READABLE_FORMATS)
@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_reading_gives_what_was_written(tmp_path_factory, name, seed):
    results = create_random_results(seed)
    saved = read_detections(write_sample(tmp_path_factory.mktemp("r"), name, results), fps=25)
    read = {result.number: result for result in saved}
    for result in results:
        detections = result.detections
        if name == "mot":
            detections = detections[detections.tracks > 0]
        if name == "detrac":
            detections = detections[detections.labels >= CAR]
        read_result = read.get(result.number, FrameResult(0, result.time, Detections.create()))
        assert read_result.time == pytest.approx(result.time)
        actual = read_result.detections
        np.testing.assert_allclose(actual.boxes, detections.boxes, atol=0.0501)
        np.testing.assert_allclose(actual.scores, detections.scores, atol=5.1e-5)
        assert (actual.labels == (detections.labels if name in METADATA_FORMATS else OBJECT)).all()
        assert (actual.tracks == (0 if name in ("mot-det", "detrac") else detections.tracks)).all()
        assert (actual.colors == (detections.colors if name in METADATA_FORMATS else 0)).all()
        if name in ("json", "jsonl", "csv"):
            assert (actual.interpolated == detections.interpolated).all()


@pytest.mark.parametrize("name", READABLE_FORMATS)
def test_a_run_without_frames_is_a_valid_file(tmp_path, name):
    saved = read_detections(write_sample(tmp_path, name, []), fps=25)
    assert (saved.summary.frames, list(saved)) == (0, [])


@pytest.mark.parametrize("name", METADATA_FORMATS)
def test_source_summary_and_empty_frames_round_trip(tmp_path, name):
    source = Source(
        'caf\udce9 "frames": [\n"summary";=1,.mp4',
        *(640, 480, datetime(2026, 3, 9, 7, 30, tzinfo=UTC), 25.0, 5),
        fps_assumed=True,
        recording_id="0123abcd",
        provenance=Provenance("0.6.0", "ab12", 0.1, ("car", "van"), "fast", True, 1, 9, 25, 90),
    )
    summary = Summary(5, (Gap(0.5, 1.0, "damaged"),), complete=False)
    results = create_results(EMPTY, EMPTY, THREE_BOXES[1:2], EMPTY, EMPTY)
    saved = read_detections(write_sample(tmp_path, name, results, source=source, summary=summary))
    assert (saved.source, saved.summary) == (source, summary)
    assert dump_results(saved) == dump_results(results)


@pytest.mark.parametrize("name", ["json", "jsonl", "csv", "coco-dataset"])
def test_a_run_without_boxes_keeps_its_provenance(tmp_path, name):
    source = replace(SOURCE, frames=3, provenance=Provenance("0.6.0", "ab12", 0.3, ("bus",)))
    saved = read_detections(
        write_sample(tmp_path, name, create_results(*[EMPTY] * 3), source=source)
    )
    assert (saved.source, [result.number for result in saved]) == (source, [1, 2, 3])


def test_every_csv_row_has_the_same_unquoted_cells(tmp_path):
    header, *lines = write_sample(tmp_path, "csv").read_text().splitlines()
    assert header == "frame,time,x1,y1,x2,y2,label,score,track,interpolated,colors,metadata"
    assert [(line.count(","), '"' in line) for line in lines] == [(11, False)] * 3


def test_many_gaps_fit_in_a_spreadsheet_cell_and_stay_covered(tmp_path):
    gaps = tuple(Gap(n * n / 7, n * n / 7 + 0.1, "the frames are damaged") for n in range(3000))
    path = write_sample(tmp_path, "csv", summary=Summary(2, gaps))
    assert len(path.read_text().splitlines()[-1]) < 32_767
    merged = read_detections(path).summary.gaps
    assert merged[0] == Gap(0, gaps[2850].end, "2851 gaps, merged") and merged[1:] == gaps[2851:]


def test_concatenated_csv_files_are_refused(tmp_path):
    path = write_sample(tmp_path, "csv", source=replace(SOURCE, path="other.mp4"))
    other_rows = path.read_text().partition("\n")[2]
    write_file(path, write_sample(tmp_path, "csv").read_text() + other_rows)
    with pytest.raises(FgbrError, match="lines 4 and 7 have the metadata of different runs"):
        read_detections(path)


def test_a_van_is_a_coco_car_in_results_and_its_own_category_in_a_dataset(tmp_path):
    results = create_results(Detections.create([[0, 0, 5, 5]] * 2, 1, [CAR, VAN]))
    entries = json.loads(write_sample(tmp_path, "coco", results).read_text())
    assert [(each["category_id"], each["label"]) for each in entries] == [(3, "car"), (3, "van")]
    dataset = json.loads(write_sample(tmp_path, "coco-dataset", results).read_text())
    names = {category["id"]: category["name"] for category in dataset["categories"]}
    assert [names[each["category_id"]] for each in dataset["annotations"]] == ["car", "van"]


@pytest.mark.parametrize("transform", VARIATIONS.values(), ids=VARIATIONS)
@pytest.mark.parametrize("name", READABLE_FORMATS)
def test_ordinary_variations_change_nothing(tmp_path, name, transform):
    clean = write_sample(tmp_path, name, create_random_results())
    changed = write_file(tmp_path / f"B{clean.suffix.upper()}", transform(clean.read_text()))
    assert dump_results(read_detections(changed, fps=25)) == dump_results(
        read_detections(clean, fps=25)
    )


@pytest.mark.parametrize(
    "dump",
    [
        json.dumps,
        lambda document: json.dumps(document, indent=2),
        lambda document: json.dumps(json.loads(json.dumps(document), parse_int=float)),
        lambda document: json.dumps(document, indent=1, sort_keys=True),
        lambda document: json.dumps(document).replace('"frames": [', '"frames":\n[\n'),
    ],
)
def test_json_in_any_layout(tmp_path, dump):
    clean = write_sample(tmp_path, "json", create_random_results())
    other = write_file(tmp_path / "b.json", dump(json.loads(clean.read_text())))
    assert dump_results(read_detections(other)) == dump_results(read_detections(clean))


def test_json_lines_saved_as_json_and_truncated(tmp_path):
    lines = (
        write_sample(tmp_path, "jsonl", create_random_results())
        .read_text()
        .splitlines(keepends=True)
    )
    saved = read_detections(write_file(tmp_path / "piped.json", "".join(lines[:3])))
    assert saved.summary == Summary(3, complete=False)
    assert [result.number for result in saved] == [1, 2, 3]


def test_csv_from_a_spreadsheet(tmp_path):
    clean = write_sample(tmp_path, "csv", create_random_results())
    header, *lines = clean.read_text().replace(",", ";").replace(".", ",").splitlines()
    lines.sort(key=lambda line: -int(line.partition(";")[0]))
    text = "\n".join(["Gate survey;;", header.title(), *lines, ";;;;"]).replace("true", "TRUE")
    other = read_detections(write_file(tmp_path / "b.csv", text))
    assert dump_results(other) == dump_results(read_detections(clean))


def test_frames_are_not_split_between_blocks(tmp_path, monkeypatch):
    path = write_sample(tmp_path, "mot-det", create_random_results(frame_count=20))
    whole = dump_results(read_detections(path, fps=25))
    monkeypatch.setattr(rows, "_BLOCK_LINE_COUNT", 3)
    assert dump_results(read_detections(path, fps=25)) == whole


def test_other_trackers_ids_from_zero_and_missing_scores(tmp_path):
    path = write_file(tmp_path / "a.txt", "1 0 1 1 5 5 -1 -1 -1 -1\n1 1 9 9 5 5 -1 -1 -1 -1\n")
    (result,) = read_detections(path, fps=25)
    assert result.detections.tracks.tolist() == [1, 2]
    assert result.detections.scores.tolist() == [1, 1]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["json", "jsonl"])
def test_long_files_are_streamed(tmp_path, name):
    many = Detections.concatenate([THREE_BOXES] * 25)
    path = write_sample(tmp_path, name, create_results(*[many] * 400))
    saved = read_detections(path)
    tracemalloc.start()
    frames = sum(1 for _ in saved)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert frames == 400
    assert peak < path.stat().st_size / 2


def test_a_resumed_json_file_is_the_same(tmp_path):
    results, stream = create_random_results(), io.BytesIO()
    JsonWriter(stream, SOURCE).write(results[0])
    writer = JsonWriter(stream, SOURCE, resume=True)
    for result in results[1:]:
        writer.write(result)
    writer.close(Summary(len(results)))
    assert stream.getvalue() == write_sample(tmp_path, "json", results).read_bytes()


def test_json_lines_reach_the_stream_before_the_end():
    stream = io.BytesIO()
    writer = open_writer(stream, "jsonl", SOURCE)
    for result in create_random_results():
        writer.write(result)
    assert stream.getvalue().count(b"\n") == 5


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("json", '"version": 1', '"version": 2', "upgrade fgbr"),
        ("json", '"car"', '"tram"', "'tram' is not one of"),
        ("json", '"frame":2', '"frame":1', "frame 1 comes after frame 1"),
        ("json", "412.5", "1e300", "not a coordinate"),
        ("json", "\n],", "", "not a complete JSON object"),
        ("jsonl", '"time":0.04', '"time":"x"', "line 2"),
        ("csv", "score", "conf", "no column named score"),
        ("csv", "/blue", "/teal", "line 3: the colors"),
        ("csv", "fgbr:eyJ", "fgbr:eyJ0", "line 4: the metadata cell is damaged"),
        ("csv", "470.1", "wide", "line 2"),
        ("mot", "1,8,", "0,8,", "frame 0 is not"),
        ("mot", "0.25", "nan", "line 2"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, name, old, new, message):
    path = write_sample(tmp_path, name)
    write_file(path, path.read_text().replace(old, new))
    with pytest.raises(FgbrError, match=f"{path.name}: .*{message}"):
        list(read_detections(path, fps=25))


def test_a_file_without_times_needs_a_frame_rate(tmp_path):
    with pytest.raises(FgbrError) as caught:
        read_detections(write_sample(tmp_path, "mot"))
    assert caught.value.parameter == "fps"


def test_the_suffix_selects_the_format():
    paths = "a.JSON", "a.txt", "a.xml", "-"
    assert list(map(select_format, paths)) == ["json", "mot", "cvat", "jsonl"]
    assert select_format("a.txt", "detrac") == "detrac"
    with pytest.raises(FgbrError, match="suffixes"):
        select_format("a.xls")
