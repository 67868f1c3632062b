"""Many files: cameras, joins, clock time and missing video, as `count` and `events` show them."""

import tracemalloc

import pytest
from tracks import (
    LINE,
    ZONE,
    SyntheticObject,
    make_passing_object,
    make_provenance,
    read_rows,
    sum_counts,
    write_detections,
)
from videos import create_moving_square, write_video

from fgbr_cli.analysis.counting import count_objects
from fgbr_cli.analysis.inputs import find_inputs
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.settings.classes import CLASSES, STAGE_CLASSES
from fgbr_cli.structures import Detections, FrameResult


@pytest.fixture
def run_count(fgbr):
    return lambda *arguments: fgbr("count", "--line", LINE, "-o", "-", *arguments)


def write_split_recording(directory, first, second, **options):
    """A car that crosses the line just as one file ends and, under a new id, the next begins."""
    return [
        write_detections(directory / f"{first}.json", [make_passing_object(3.97)]),
        write_detections(
            directory / f"{second}.json", [make_passing_object(3.97, track=5)], offset=6, **options
        ),
    ]


def get_coverages(result):
    return {row["bin_start"]: float(row["coverage"]) for row in read_rows(result)}


def test_a_track_continues_into_the_next_file_in_any_argument_order(fgbr, run_count, tmp_path):
    files = write_split_recording(tmp_path, "gate_20240517_083000", "gate_20240517_083006")[::-1]
    assert sum_counts(run_count(*files), "camera", "direction") == {("gate", "right"): 1}
    (event,) = read_rows(fgbr("events", *files, "--zone", ZONE, "-o", "-"))
    assert (event["start"], event["end"]) == ("2024-05-17 08:30:04.800", "2024-05-17 08:30:06.700")


@pytest.mark.parametrize(
    ("second", "size"),
    [
        ("yard_20240517_083006", (640, 360)),
        ("other/gate_20240517_083006", (640, 360)),
        ("gate_20240517_083006", (640, 480)),
        ("gate_20240517_083100", (640, 360)),
        ("gate", (640, 360)),
    ],
)
def test_nothing_carries_over_to_another_camera_or_across_a_pause(
    run_count, tmp_path, second, size
):
    assert (
        sum_counts(
            run_count(*write_split_recording(tmp_path, "gate_20240517_083000", second, size=size))
        )
        == {}
    )


def test_the_pipeline_keeps_its_state_only_between_consecutive_files_of_one_camera(tmp_path):
    expected = {
        "gate_20240517_083000": False,
        "gate_20240517_083002": True,
        "gate_20240517_090000": False,
        "yard_20240517_090002": False,
    }
    carry_on_flags = {}

    class RecordingPipeline:
        searched_classes = CLASSES

        def detect(self, video, *, ignored, carry_on):
            carry_on_flags[video.path.stem] = carry_on
            return (FrameResult(frame.number, frame.time, Detections.create()) for frame in video)

    for seed, name in enumerate(expected):
        write_video(tmp_path / f"{name}.mp4", create_moving_square(seed=seed))
    count_objects(
        Survey([tmp_path], load_scene(lines=["mid:0.5,0,0.5,1"]), pipeline=RecordingPipeline())
    )
    assert carry_on_flags == expected


def test_an_id_that_the_next_file_gives_to_another_object_is_no_crossing(run_count, tmp_path):
    left = write_detections(
        tmp_path / "20240517_083000.json", [SyntheticObject([(0, 50, 100), (6, 200, 100)])]
    )
    right = write_detections(
        tmp_path / "20240517_083006.json", [SyntheticObject([(0, 600, 300), (6, 400, 300)])]
    )
    assert sum_counts(run_count(left, right)) == {}


def test_files_with_no_time_are_joined_on_request(run_count, tmp_path):
    files = write_split_recording(tmp_path, "part1", "part2")
    result = run_count(*files, "--consecutive", "--start-time", "2024-05-17T08:30")
    assert sum_counts(result, "bin_start", "time_source") == {("2024-05-17 08:30:00", "option"): 1}
    assert "--consecutive" in run_count(*files, "--start-time", "2024-05-17T08:30").stderr


def test_video_that_a_recorder_repeats_counts_once(run_count, tmp_path):
    first = write_detections(tmp_path / "20240517_083000.json", [make_passing_object(14)], 20)
    second = write_detections(
        tmp_path / "20240517_083014.json", [make_passing_object(14)], 20, offset=14
    )
    result = run_count(first, second, first)
    assert sum_counts(result) == {"right": 1}
    assert read_rows(result)[0]["footage_s"] == "34.00"
    assert "first 6 s are skipped" in result.stderr


def test_files_that_cover_the_same_time_are_kept_apart(run_count, tmp_path):
    files = [
        write_detections(tmp_path / f"20240517_08300{second}.json", [make_passing_object()])
        for second in (0, 1)
    ]
    result = run_count(*files)
    assert list(sum_counts(result, "camera").values()) == [1, 1]
    assert "covers the same time" in result.stderr


def test_a_missing_file_does_not_look_like_an_empty_road(fgbr, run_count, tmp_path):
    files = [
        write_detections(tmp_path / f"20240517_08{minute}00.json", [], 60, fps=1)
        for minute in (30, 32)
    ]
    assert list(get_coverages(run_count(*files, "--bin", "1m")).values()) == [1, 0, 1]
    table = fgbr("count", *files, "--line", LINE, "--bin", "1m", "--classes", "car").stdout
    assert ["2024-05-17", "08:31:00", "mid", "left", "-", "-", "none"] in map(
        str.split, table.split("\n")
    )


def test_damaged_video_lowers_the_coverage_and_exits_with_3(run_count, tmp_path):
    gaps = [{"start": 8, "end": 13, "reason": "damaged video data"}]
    result = run_count(
        write_detections(tmp_path / "a.json", [make_passing_object()], 20, summary={"gaps": gaps}),
        "--bin",
        "10",
    )
    assert get_coverages(result) == {"00:00:00": 0.8, "00:00:10": 0.7}
    assert result.exit_code == 3
    assert "damaged video data" in result.stderr


def test_a_recorder_that_pauses_lowers_the_coverage(run_count, tmp_path):
    path = write_detections(tmp_path / "a.json", [], fps=1, times=[*range(5), *range(22, 30)])
    assert list(get_coverages(run_count(path, "--bin", "10")).values()) == [0.5, 0, 0.8]


def test_detections_from_an_interrupted_run_exit_with_3(run_count, tmp_path):
    result = run_count(
        write_detections(tmp_path / "a.json", [make_passing_object()], summary={"complete": False})
    )
    assert (sum_counts(result), result.exit_code) == ({"right": 1}, 3)


@pytest.mark.parametrize("empty_name", ["b.json", "b.mp4"])
def test_one_empty_file_is_listed_and_the_rest_are_done(run_count, tmp_path, empty_name):
    (tmp_path / empty_name).touch()
    result = run_count(
        tmp_path / empty_name,
        *(write_detections(tmp_path / f"{n}.json", [make_passing_object()]) for n in "ac"),
    )
    assert (sum_counts(result), result.exit_code) == ({"right": 2}, 3)
    assert empty_name in result.stderr
    assert run_count(tmp_path / empty_name).exit_code == 1


def test_a_directory_stands_for_the_detections_under_it(run_count, tmp_path):
    write_split_recording(tmp_path / "gate", "20240517_083000", "20240517_083006")
    (tmp_path / "manifest.json").write_text("{}")
    (tmp_path / "forgotten.mp4").touch()
    result = run_count(tmp_path)
    assert (sum_counts(result, "camera"), result.exit_code) == ({"gate": 1}, 0)
    assert "forgotten.mp4" in result.stderr


def test_times_come_from_timestamps_when_the_frame_rate_halves(fgbr, tmp_path):
    times = [index / 10 for index in range(100)] + [10 + index / 5 for index in range(100)]
    path = write_detections(tmp_path / "dusk.json", [make_passing_object(20, 10)], times=times)
    (event,) = read_rows(fgbr("events", path, "--zone", ZONE, "-o", "-"))
    assert (event["start"], event["end"]) == ("00:00:22.000", "00:00:27.000")


def test_the_hour_that_comes_twice_has_two_bins(run_count, tmp_path):
    timing = {"fps": 0.5, "seconds": 3600}
    files = [
        write_detections(
            tmp_path / "20241027_010000.json", [make_passing_object(60, 20)], **timing
        ),
        write_detections(
            tmp_path / "20241027_010001.json",
            [make_passing_object(60, 20, leftwards=True)],
            **timing,
        ),
    ]
    result = run_count(*files, "--timezone", "Europe/London", "--bin", "1h")
    assert sum_counts(result, "bin_start", "direction") == {
        ("2024-10-27 01:00:00+01:00", "right"): 1,
        ("2024-10-27 01:00:00+00:00", "left"): 1,
    }


def test_a_visit_while_the_clocks_go_forward_keeps_its_length(fgbr, tmp_path):
    path = write_detections(tmp_path / "20240331_005950.json", [make_passing_object(0, 20)], 20)
    (event,) = read_rows(
        fgbr("events", path, "--zone", ZONE, "--timezone", "Europe/London", "-o", "-")
    )
    assert (event["start"], event["end"], event["dwell_s"], event["time_source"]) == (
        "2024-03-31 00:59:54.000+00:00",
        "2024-03-31 02:00:04.000+01:00",
        "10.000",
        "name",
    )


def test_years_between_two_files_make_one_empty_bin(run_count, tmp_path):
    files = [write_detections(tmp_path / f"{year}0517_083000.json", []) for year in (2001, 2024)]
    assert len(get_coverages(run_count(*files))) == 3


def test_an_absurd_time_is_refused(run_count, tmp_path):
    assert (
        "limit is 400 days"
        in run_count(write_detections(tmp_path / "a.json", [], times=[0, 9e9])).stderr
    )
    path = write_detections(tmp_path / "b.json", [], source={"start_time": "9999-12-31T23:59:59"})
    assert "is not from 1971 to 2999" in run_count(path).stderr


@pytest.mark.slow
def test_memory_does_not_grow_with_the_frame_count(tmp_path):
    def measure_peak(minutes):
        parked = SyntheticObject([(0, 300, 200), (60 * minutes, 300, 200)])
        path = write_detections(tmp_path / f"{minutes}.json", [parked], 60 * minutes, fps=2)
        survey = Survey([path], load_scene(lines=[LINE], zones=[ZONE]))
        tracemalloc.start()
        count_objects(survey)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak(10) + 60_000 > measure_peak(25)


def test_a_conf_below_the_saved_one_gets_a_warning(run_count, tmp_path):
    high_score = write_detections(tmp_path / "a.json", [make_passing_object()])
    low_score = write_detections(tmp_path / "b.json", [make_passing_object(score=0.2)])
    assert "0.1 adds nothing" in run_count(high_score, "--conf", 0.1).stderr
    assert "adds nothing" not in run_count(low_score, "--conf", 0.1).stderr


def test_a_directory_of_images_among_videos_is_named_as_left_out(tmp_path):
    (tmp_path / "frames").mkdir()
    for name in "a.mp4", "poster.jpg", "frames/1.jpg", "frames/2.jpg":
        (tmp_path / name).touch()
    inputs = find_inputs([tmp_path])
    assert inputs.paths == [tmp_path / "a.mp4"]
    assert str(tmp_path / "frames") in inputs.warnings[0]


def test_a_lower_saved_conf_is_kept(run_count, tmp_path):
    source = make_provenance(["car"], conf=0.1)
    path = write_detections(tmp_path / "a.json", [make_passing_object(score=0.15)], source=source)
    assert sum_counts(run_count(path)) == {"right": 1}
    assert sum_counts(run_count(path, "--conf", 0.3)) == {}


@pytest.mark.parametrize(
    ("source", "missing_class", "expected_classes", "note"),
    [
        (make_provenance(["car", "van"]), "person", {"car", "van"}, "searched only for car, van"),
        ({}, "van", set(STAGE_CLASSES), "its cars include vans"),
    ],
)
def test_a_class_that_was_not_searched_for_has_no_count(
    fgbr, run_count, tmp_path, source, missing_class, expected_classes, note
):
    path = write_detections(tmp_path / "a.json", [make_passing_object()], source=source)
    for command in (("count", path, "--line", LINE), ("events", path)):
        result = fgbr(*command, "--classes", f"car,{missing_class}")
        assert result.exit_code == 1
        assert f"was not searched for {missing_class}" in result.stderr
    result = run_count(path)
    assert {row["class"] for row in read_rows(result)} == expected_classes
    assert note in result.stderr


@pytest.mark.parametrize(("options", "expected"), [((), "10.0"), (("--fps", 5), "")])
def test_outputs_state_an_assumed_frame_rate(fgbr, run_count, tmp_path, options, expected):
    source = {"fps_assumed": True}
    path = write_detections(tmp_path / "a.json", [make_passing_object()], source=source)
    for result in (run_count(path, *options), fgbr("events", path, "-o", "-", *options)):
        assert read_rows(result)[0]["assumed_fps"] == expected
        assert ("assume 10 fps" in result.stderr) == bool(expected)


@pytest.fixture
def site(tmp_path):
    """Three cameras with one passing car each. The line `mid` is outside the smallest's frame."""
    small_car = SyntheticObject([(0, 40, 100), (4, 280, 100)])
    write_detections(tmp_path / "site/gate_20240517_083000.json", [make_passing_object()])
    write_detections(tmp_path / "site/door/20240517_083000.json", [small_car], size=(320, 180))
    write_detections(tmp_path / "site/yard.json", [make_passing_object(leftwards=True)])
    return tmp_path / "site"


def test_each_camera_has_its_own_shapes(fgbr, site, tmp_path):
    (scene := tmp_path / "site.toml").write_text(
        "[cameras.gate.lines.wide]\npoints = [[400, 0], [400, 360]]\n"
        "[cameras.door.lines.narrow]\npoints = [[160, 0], [160, 180]]\n"
        "[cameras.roof.lines.unused]\npoints = [[9, 0], [9, 9]]\n"
    )
    result = fgbr("count", site, "--scene", scene, "-o", "-")
    assert sum_counts(result, "camera", "line") == {("gate", "wide"): 1, ("door", "narrow"): 1}
    assert "camera 'roof' matches no input" in result.stderr
    assert "no line or zone for yard" in result.stderr
    assert fgbr("count", site / "yard.json", "--scene", scene).exit_code == 1


def test_a_shape_outside_one_camera_does_not_stop_the_others(run_count, site):
    result = run_count(site)
    assert (sum_counts(result, "camera"), result.exit_code) == ({"gate": 1, "yard": 1}, 3)
    assert "outside the 320x180 frame" in result.stderr


@pytest.fixture
def two_days(tmp_path):
    """One crossing, two seconds into each of four files."""
    for index, name in enumerate(("17_085958", "17_230000", "18_050000", "18_090000")):
        write_detections(tmp_path / f"gate_202405{name}.json", [make_passing_object(y=200 + index)])
    return tmp_path


@pytest.mark.parametrize(
    ("options", "expected_bins"),
    [
        (("--after", "9:00", "--before", "10:00"), ["17 09", "18 09"]),
        (("--after", "22:00", "--before", "06:00"), ["17 23", "18 05"]),
        (("--after", "22:00", "--before", "24:00"), ["17 23"]),
        (("--after", "2024-05-18"), ["18 05", "18 09"]),
        (("--after", "2024-05-17T12:00", "--before", "06:00"), ["18 05"]),
        (("--before", "2024-05-17T22:00Z", "--timezone", "Europe/London"), ["17 09"]),
    ],
)
def test_after_and_before_select_clock_times(fgbr, run_count, two_days, options, expected_bins):
    counts = sum_counts(run_count(two_days, "--bin", "1h", *options), "bin_start")
    assert [start[8:13] for start in counts] == expected_bins
    events = read_rows(fgbr("events", two_days, "--zone", ZONE, "-o", "-", *options))
    assert [event["end"][8:13] for event in events] == expected_bins


def test_bins_and_coverage_are_limited_to_the_time_range(run_count, two_days):
    rows = read_rows(run_count(two_days, "--bin", "1h", "--after", "09:00:01", "--before", "10:00"))
    assert {row["bin_start"]: row["footage_s"] for row in rows} == {
        "2024-05-17 09:00:00": "3.00",
        "2024-05-18 09:00:00": "5.00",
    }


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--after", "2025-01-01"), "no video in the time range"),
        (("--after", "2024-05-18", "--before", "2024-05-17"), "ends before it starts"),
        (("--after", "2024-05-17T09:00Z"), "time zone of gate is unknown"),
        (("--start", "09:00:00"), "for a clock time, use --after"),
    ],
)
def test_a_time_range_that_selects_nothing_is_refused(fgbr, run_count, two_days, options, message):
    for result in (run_count(two_days, *options), fgbr("events", two_days, *options)):
        assert result.exit_code == 1
        assert message in result.stderr


def test_a_time_range_needs_clock_times(run_count, tmp_path):
    result = run_count(write_detections(tmp_path / "a.json", []), "--after", "09:00")
    assert result.exit_code == 1
    assert "has no clock time" in result.stderr
