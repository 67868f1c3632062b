import csv
import subprocess
import sys

import pytest
from tracks import (
    FRAME,
    LINE,
    SyntheticObject,
    make_passing_object,
    read_rows,
    sum_counts,
    write_detections,
    write_mot_results,
)
from videos import SAMPLE, create_background, write_video

ARMS = (
    *("--zone", "west:0,150,150,150,150,250,0,250"),
    *("--zone", "east:490,150,640,150,640,250,490,250"),
    *("--zone", "north:270,0,370,0,370,80,270,80"),
)


@pytest.fixture
def road(tmp_path):
    objects = [
        make_passing_object(0),
        make_passing_object(1, y=240, track=2, label="bus", leftwards=True),
        make_passing_object(10, track=3, score=0.5),
        SyntheticObject([(12, 100, 200), (14, 310, 200), (16, 310, 40)], 4, "bicycle"),
    ]
    return write_detections(tmp_path / "road.json", objects, 20)


def test_a_junction_study_has_every_bin_direction_class_and_movement(fgbr, road, tmp_path):
    output, movements = tmp_path / "counts.csv", tmp_path / "movements.csv"
    result = fgbr(
        "count", road, "--line", LINE, *ARMS, "--bin", 10, "-o", output, "--movements", movements
    )
    assert result.exit_code == 0

    def read_counts(path, *route):
        table = list(csv.DictReader(path.read_text().splitlines()))
        keys = ("bin_start", *route, "class", "count")
        return len(table), {tuple(map(row.get, keys)) for row in table if row["count"] != "0"}

    assert read_counts(output, "line", "direction") == (
        2 * 2 * 6,
        {
            ("00:00:00", "mid", "right", "car", "1"),
            ("00:00:00", "mid", "left", "bus", "1"),
            ("00:00:10", "mid", "right", "car", "1"),
        },
    )
    assert read_counts(movements, "from", "to") == (
        2 * 6 * 6,
        {
            ("00:00:00", "west", "east", "car", "1"),
            ("00:00:00", "east", "west", "bus", "1"),
            ("00:00:10", "west", "east", "car", "1"),
            ("00:00:10", "west", "north", "bicycle", "1"),
        },
    )
    printed = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "all mid right 0 0 0 2 0 0 2 all" in printed
    assert "Times are offsets" in result.stdout


def test_with_no_line_the_output_holds_movements(fgbr, road):
    assert sum_counts(fgbr("count", road, *ARMS, "-o", "-"), "to") == {
        "east": 2,
        "west": 1,
        "north": 1,
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (("--conf", 0.6), {"right": 1, "left": 1}),
        (("--classes", "bus"), {"left": 1}),
        (("--start", 8), {"right": 1}),
        (("--end", 8), {"right": 1, "left": 1}),
        (("--line", "high:200,0,200,190", "--classes", "car"), {"right": 2}),
        (("--line", "high:200,0,200,190", "--classes", "car", "--anchor", "centre"), {"right": 4}),
        (("--ignore", "0,205,640,205,640,360,0,360"), {"right": 2}),
    ],
)
def test_options_apply_to_saved_detections(fgbr, road, options, expected):
    assert sum_counts(fgbr("count", road, "--line", LINE, *options, "-o", "-")) == expected


@pytest.mark.slow
def test_saved_detections_load_no_network(road):
    script = (
        "import sys; from fgbr_cli.cli.main import group;"
        "group(sys.argv[1:], standalone_mode=False);"
        "sys.exit(bool({'openvino', 'torch', 'numba', 'matplotlib'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", script, "count", road, "--line", LINE], check=True)


def test_boxes_that_no_track_confirms_do_not_count(fgbr, tmp_path):
    result = fgbr(
        "count",
        write_detections(tmp_path / "a.json", [make_passing_object(track=None)]),
        "--line",
        LINE,
        "-o",
        "-",
    )
    assert sum_counts(result) == {}
    assert "no box belongs to a confirmed track" in result.stderr


@pytest.mark.parametrize("ids", [(1, 2), (0, 1), (None, None)])
def test_mot_files_with_or_without_ids(fgbr, tmp_path, ids):
    objects = [
        make_passing_object(track=ids[0]),
        make_passing_object(1, y=300, leftwards=True, track=ids[1]),
    ]
    path = write_mot_results(tmp_path / "other.txt", objects)
    result = fgbr("count", path, "--line", LINE, "--fps", 10, "-o", "-")
    assert [(row["direction"], row["class"], row["count"]) for row in read_rows(result)] == [
        ("left", "object", "1"),
        ("right", "object", "1"),
    ]


def test_a_mot_file_takes_its_size_rate_and_length_from_the_video_beside_it(fgbr, tmp_path):
    path = write_mot_results(tmp_path / "other.txt", [make_passing_object(1)])
    command = "count", path, "--line", "mid:0.5,0,0.5,1", "--bin", 2, "-o", "-"
    assert "--fps" in fgbr(*command).stderr
    write_video(tmp_path / "other.mp4", [create_background(FRAME)] * 60, fps=5)
    assert sum_counts(fgbr(*command), "bin_start") == {"00:00:06": 1}
    assert [row["coverage"] for row in read_rows(fgbr(*command))] == ["1.0000"] * 12
    assert "has no classes" in fgbr(*command, "--classes", "car").stderr


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("=1+1", "'=1+1"),
        ("@SUM(A1)", "'@SUM(A1)"),
        ("a;-2", "a;'-2"),
        ('Rue "Émile", 北', 'Rue "Émile", 北'),
        ("[bold]$x^$", "[bold]$x^$"),
    ],
)
def test_names_stay_text(fgbr, road, name, cell):
    line = f"{name}:320,0,320,360"
    assert read_rows(fgbr("count", road, "--line", line, "-o", "-"))[0]["line"] == cell
    assert name in fgbr("count", road, "--line", line).stdout


@pytest.mark.slow
def test_the_chart_shows_totals_classes_and_missing_video(fgbr, road, tmp_path):
    chart = tmp_path / "chart.svg"
    result = fgbr("count", road, "--line", "$x^$ 北:320,0,320,360", "--bin", 15, "--chart", chart)
    assert result.exit_code == 0
    # Matplotlib puts each text in a comment beside its outlines.
    for text in ("$x^$ 北: right (2)", "$x^$ 北: left (1)", "bus", "no video", "00:00:15"):
        assert f"<!-- {text} -->" in chart.read_text("utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "nothing to count"),
        (("--line", "far:0,100,900,100"), "line 'far' has the point 900,100 outside the 640x360"),
        (("--line", LINE, "--movements", "m.csv"), "two or more zones"),
        (("--line", LINE, "--chart", "c.gif"), "c.gif: should be a file that ends in .png"),
        (("--line", LINE, "--chart", "nowhere/c.png"), "does not exist"),
        (("--line", LINE, *ARMS, "--movements", "counts.csv"), "named for two outputs"),
        (("--line", LINE, "--start", 50), "no frames"),
        (("--line", LINE, "missing.json"), "missing.json: No such file"),
    ],
)
def test_invalid_input_gets_one_message_and_writes_nothing(
    fgbr, road, monkeypatch, options, message
):
    monkeypatch.chdir(road.parent)
    result = fgbr("count", road, *options, "-o", "counts.csv", "--quiet")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert message in result.stderr
    assert list(road.parent.iterdir()) == [road]


def test_an_output_is_replaced_only_with_force_and_an_input_never(fgbr, tmp_path):
    detections, output = (
        write_mot_results(tmp_path / "detections.csv", [make_passing_object()]),
        tmp_path / "counts.csv",
    )
    output.write_text("old")
    before, command = (
        detections.read_text(),
        ("count", detections, "--fps", 10, "--line", LINE, "-o"),
    )
    assert (fgbr(*command, output).exit_code, output.read_text()) == (1, "old")
    assert (fgbr(*command, detections, "--force").exit_code, detections.read_text()) == (1, before)
    assert fgbr(*command, output, "--force", "--quiet").output == ""
    assert output.read_text().startswith("bin_start,")


@pytest.mark.slow
def test_the_sample_gives_the_same_objects_as_its_saved_detections(fgbr, tmp_path):
    saved, options = (
        tmp_path / "campus.json",
        ("--line", "path:0.6,0,0.6,1", "--end", 3, "--objects", "-"),
    )
    assert fgbr("detect", SAMPLE, "--end", 3, "-o", saved).exit_code == 0
    direct = fgbr("count", SAMPLE, *options)
    assert {(row["direction"], row["class"]) for row in read_rows(direct)} == {("left", "person")}
    saved_rows = read_rows(fgbr("count", saved, *options))
    for row, saved_row in zip(read_rows(direct), saved_rows, strict=True):
        assert (row["object"], row["class"]) == (saved_row["object"], saved_row["class"])
        offset = pytest.approx(float(saved_row["file_offset_s"]), abs=0.005)  # boxes are rounded
        assert float(row["file_offset_s"]) == offset


def test_a_partial_bin_shows_its_duration_of_video(fgbr, road):
    lines = [line.split() for line in fgbr("count", road, "--line", LINE).stdout.splitlines()]
    assert lines[3][-3:] == ["video", "in", "bin"]
    assert lines[-1][-1] == "00:00:20"


def test_movements_go_from_line_to_line_and_single_arms_are_tallied(fgbr, road):
    lines = "--line", "west:200,100,200,360", "--line", "east:440,100,440,360"
    result = fgbr("count", road, *lines, "--movements", "-")
    assert sum_counts(result, "from", "to") == {("west", "east"): 2, ("east", "west"): 1}
    assert "one arm only, and so made no movement: west 1, east 0" in result.stderr
    assert {row["to"] for row in read_rows(fgbr("count", road, *lines, "--objects", "-"))} == {""}


def test_the_scene_can_mix_lines_and_zones_as_arms(fgbr, road, tmp_path):
    (scene := tmp_path / "site.toml").write_text(
        'arms = ["west", "north"]\n[lines.west]\npoints = [[200, 100], [200, 360]]\n'
        "[zones.north]\npoints = [[270, 0], [370, 0], [370, 80], [270, 80]]\n"
    )
    result = fgbr("count", road, "--scene", scene, "--movements", "-")
    assert sum_counts(result, "from", "to", "class") == {("west", "north", "bicycle"): 1}


@pytest.fixture
def calibrated_scene(tmp_path):
    """A view from above at 10 px a metre, so that 100 px a second is 36 km/h."""
    (path := tmp_path / "site.toml").write_text(
        "[lines.mid]\npoints = [[320, 0], [320, 360]]\n[calibration]\n"
        "image_points = [[0, 0], [640, 0], [640, 360], [0, 360]]\n"
        "world_points = [[0, 0], [64, 0], [64, 36], [0, 36]]\n"
    )
    return path


def test_the_object_list_has_a_row_for_each_crossing(fgbr, road, calibrated_scene):
    options = "--scene", calibrated_scene, "--speed-unit", "mph", "--start-time", "2024-05-17T08:30"
    rows = read_rows(fgbr("count", road, *options, "--objects", "-"))
    columns = "time", "line", "direction", "class", "speed_kmh", "speed_mph", "file_offset_s"
    assert [tuple(map(row.get, columns)) for row in rows] == [
        ("2024-05-17 08:30:02.000", "mid", "right", "car", "36.0", "22.4", "2.000"),
        ("2024-05-17 08:30:03.000", "mid", "left", "bus", "36.0", "22.4", "3.000"),
        ("2024-05-17 08:30:12.000", "mid", "right", "car", "36.0", "22.4", "12.000"),
    ]


def test_speeds_omit_a_pan_and_a_converted_file_keeps_it(fgbr, calibrated_scene, tmp_path):
    # The pan adds 50 px a second from 3 s on, and is detected half a second later.
    cars = [
        SyntheticObject([(0, 30, 100), (3, 180, 100), (7, 580, 100)], 1),
        SyntheticObject([(4, 100, 300), (6, 500, 300)], 2),
    ]
    path = write_detections(tmp_path / "a.json", cars, 8, pan=(3.5, 7.5))
    assert fgbr("convert", path, "-o", tmp_path / "b.jsonl").exit_code == 0
    result = fgbr("count", tmp_path / "b.jsonl", "--scene", calibrated_scene, "--objects", "-")
    assert [row["speed_kmh"] for row in read_rows(result)] == ["18.0", ""]
    assert "the camera first moves at 00:00:04" in result.stderr


def test_speeds_are_refused_on_an_assumed_frame_rate(fgbr, calibrated_scene, tmp_path):
    source = {"fps_assumed": True}
    path = write_detections(tmp_path / "a.json", [make_passing_object()], source=source)
    command = "count", path, "--scene", calibrated_scene, "--objects", "-"
    assert (fgbr(*command).exit_code, "--fps" in fgbr(*command).stderr) == (1, True)
    assert read_rows(fgbr(*command, "--fps", 5))[0]["speed_kmh"] == "18.0"


def test_object_ids_do_not_depend_on_the_scene_the_filters_or_other_inputs(fgbr, road, tmp_path):
    def get_ids(*arguments):
        return [row["object"] for row in read_rows(fgbr("count", *arguments, "--objects", "-"))]

    other = write_detections(tmp_path / "other.json", [make_passing_object()])
    ids = get_ids(other, road, "--line", LINE)
    assert len(set(ids)) == 4
    assert get_ids(road, *ARMS, "--classes", "bus", "--start-time", "2024-05-17") == [ids[2]]


@pytest.fixture
def run_corrected(fgbr, road, tmp_path):
    """Count with a corrections file, in which {0} and {1} are the cars and {2} is the bus."""
    rows = read_rows(fgbr("count", road, "--line", LINE, "--objects", "-"))
    ids = [row["object"] for row in sorted(rows, key=lambda row: row["class"], reverse=True)]

    def run(text, *options, encoding="utf-8"):
        (path := tmp_path / "corrections.csv").write_bytes(text.format(*ids).encode(encoding))
        return fgbr("count", road, "--line", LINE, "--corrections", path, *options)

    return run


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("object,class\n{0},van\n{2},rejected\n", "utf-8"),
        ("object,class,rejected\n{2},bus,x\n{0},car,\n{1},car,\n{0},van,\n", "utf-8-sig"),
        (
            "Zähler;;\r\n\r\nZeit; Class ;Object;km/h;Rejected\r\n17.05.24;Van ;{0};36,0;FALSE\r\n"
            ';;;;\r\n17.05.24;bus;"{2}";36,0;TRUE\r\n',
            "cp1252",
        ),
        ("sep=\t\nobject\tclass\trejected\n{0}\tvan\n{2}\t\tyes\n", "utf-8"),
    ],
    ids=["minimal", "one of two rows changed", "German spreadsheet", "tabs"],
)
def test_corrections_apply_to_every_total(run_corrected, text, encoding):
    result = run_corrected(text, "-o", "-", encoding=encoding)
    assert sum_counts(result, "class") == {"van": 1, "car": 1}
    assert "1 reclassified, 1 rejected" in result.stderr
    result = run_corrected(
        text, *ARMS, "--movements", "-", "--classes", "car,bus", encoding=encoding
    )
    assert sum_counts(result, "class") == {"car": 1}


def test_a_corrected_object_list_keeps_its_corrections(run_corrected):
    text = run_corrected("object,class\n{0},truck\n{2},reject\n", "--objects", "-").stdout
    assert sum_counts(run_corrected(text, "-o", "-"), "class") == {"truck": 1, "car": 1}
    assert sum_counts(run_corrected(text, "-o", "-", "--classes", "truck"), "class") == {"truck": 1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("object,class\n{0},car\nobj-12,car\n", "row 3: no object has the id 'obj-12'"),
        ("object,class\n{0},lorry\n", "row 2: the class 'lorry' is not one of"),
        ("object,class\n{0},van\n{0},bus\n", "to both van and bus"),
        ("object,rejected\n{0},maybe\n", "row 2: rejected is 'maybe'"),
        ("object,class\n,van\n", "row 2: the object id is empty"),
        ("id,class\n{0},van\n", "has no header row"),
    ],
)
def test_invalid_corrections_are_refused(run_corrected, tmp_path, text, message):
    result = run_corrected(text, "-o", tmp_path / "counts.csv")
    assert (result.exit_code, (tmp_path / "counts.csv").exists()) == (1, False)
    assert message in result.stderr


def test_the_corrections_file_is_never_replaced(run_corrected, tmp_path):
    result = run_corrected("object,class\n", "--objects", tmp_path / "corrections.csv", "--force")
    assert "inputs are never replaced" in result.stderr
