import csv
import json
import os

import cv2
import pytest
from tracks import FRAME, LINE, ZONE, SyntheticObject, make_passing_object, read_rows
from tracks import write_detections as write_colorless_detections
from videos import create_background, write_video

from fgbr_cli.analysis import search_index

COLORS_BY_TRACK = {1: "red", 2: "white", 3: "red/blue", 4: "red", 5: "monochrome"}


def write_detections(path, objects, **members):
    document = json.loads(write_colorless_detections(path, objects, fps=5, **members).read_text())
    for frame in document["frames"]:
        for detection in frame["detections"]:
            detection["colors"] = COLORS_BY_TRACK[detection["track"]]
    path.write_text(json.dumps(document))
    return path


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "fgbr" / "search"


@pytest.fixture
def archive(tmp_path):
    """Tracks 1 to 3 at the gate in the morning; 4 is parked in the yard, and 5 passes at night."""
    root = tmp_path / "archive"
    gate_objects = [
        make_passing_object(track=1),
        make_passing_object(0.4, y=340, leftwards=True, track=2),
        make_passing_object(1, y=150, leftwards=True, track=3, label="person", size=(20, 50)),
    ]
    write_detections(root / "gate" / "20260309_090000.json", gate_objects)
    parked = SyntheticObject([(0, 60, 60), (6, 60, 60)], track=4)
    write_detections(root / "yard" / "20260309_120000.json", [parked])
    write_detections(root / "yard" / "20260309_230000.json", [make_passing_object(track=5)])
    return root


@pytest.fixture
def find_tracks(fgbr, archive):
    def run_search(*arguments):
        rows = read_rows(fgbr("search", archive, "-o", "-", *arguments))
        return [int(row["track"]) for row in rows]

    return run_search


@pytest.mark.parametrize(
    ("arguments", "expected_tracks"),
    [
        ("", [1, 2, 3, 4, 5]),
        ("--color red", [1, 3, 4]),
        ("--color Red --classes car", [1, 4]),
        ("--color red,white --moving-only", [1, 2, 3]),
        ("--color blue", []),
        ("--lower-color blue", [3]),
        ("--color infrared", [5]),
        ("--camera yard", [4, 5]),
        ("--camera g*", [1, 2, 3]),
        ("--direction left", [2, 3]),
        (f"--zone {ZONE}", [1, 3, 5]),
        (f"--line {LINE} --direction right", [1, 5]),
        (f"--line {LINE} --after 09:00:02.6 --before 10:00", [3]),
        ("--after 22:00 --before 09:00:00.7", [1, 2, 5]),
        ("--after 2026-03-09T11:00", [4, 5]),
        ("--timezone Europe/Berlin --before 2026-03-09T09:00Z", [1, 2, 3]),
    ],
)
def test_filters_select_the_same_objects_from_files_and_index(
    find_tracks, arguments, expected_tracks, monkeypatch
):
    assert find_tracks(*arguments.split()) == expected_tracks
    monkeypatch.setattr(search_index, "build_index", None)
    assert find_tracks(*arguments.split()) == expected_tracks


def test_a_row_describes_its_object(fgbr, archive):
    [row] = read_rows(fgbr("search", archive, "--classes", "person", "-o", "-"))
    assert [row[name] for name in ("class", "color", "lower_color", "heading", "start", "end")] == [
        *("person", "red", "blue", "left"),
        *("2026-03-09 09:00:01.000", "2026-03-09 09:00:05.000"),
    ]
    assert 1 <= float(row["file_offset_s"]) <= 5


def test_one_index_serves_different_queries(find_tracks, tmp_path, monkeypatch):
    scene = tmp_path / "scene.toml"
    scene.write_text("[zones.near]\npoints = [[200,310], [400,310], [400,355], [200,355]]")
    assert find_tracks("--scene", scene, "--classes", "person") == [3]
    monkeypatch.setattr("fgbr_cli.analysis.survey.open_recording", None)
    assert find_tracks("--scene", scene, "--zone", "near", "--after", "08:00") == [2]
    assert find_tracks("--scene", scene, "--classes", "car", "--color", "red") == [1, 4]


def test_the_index_follows_the_files(find_tracks, archive, cache_directory):
    assert find_tracks("--color", "white") == [2]
    path = archive / "gate" / "20260309_090000.json"
    status = path.stat()
    path.write_text(path.read_text().replace("white", "black"))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # same size, same time
    assert find_tracks("--color", "white") == []
    write_detections(archive / "gate" / "20260310_090000.json", [make_passing_object(track=2)])
    assert find_tracks("--color", "white") == [2]
    [index_path] = cache_directory.iterdir()
    index_path.write_bytes(index_path.read_bytes()[:100])
    assert find_tracks("--color", "white") == [2]


def test_objects_without_color_are_reported(fgbr, archive):
    old_path = archive / "old" / "20260301_090000.json"
    write_colorless_detections(old_path, [make_passing_object(y=250)])
    result = fgbr("search", archive, "--color", "red")
    assert "3 of 6 objects match" in result.stdout
    assert "saved color: 1;" in result.stderr and "infrared" in result.stderr
    assert len(read_rows(fgbr("search", old_path, "--direction", "right", "-o", "-"))) == 1
    result = fgbr("search", old_path, "--color", "red")
    assert result.exit_code == 1 and "no colors" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "exit_code", "message"),
    [
        ("--color mauve", 2, "not one of"),
        ("--redact blur", 2, "needs --clips"),
        ("--camera porch", 1, "choose from gate, yard"),
        ("--zone door", 1, "no zone 'door'"),
        ("--direction north", 1, "down, left, right, up"),
        ("--classes van", 1, "not searched for van"),
        ("--after 2027-01-01", 1, "no video in the time range"),
        ("-o matches.xlsx", 1, ".csv"),
    ],
)
def test_a_query_that_cannot_match_is_refused(
    fgbr, archive, find_tracks, arguments, exit_code, message
):
    find_tracks()
    result = fgbr("search", archive, *arguments.split())
    assert result.exit_code == exit_code and message in result.stderr


def test_an_unreadable_input_is_reported_by_every_search(fgbr, archive):
    (archive / "gate" / "20260311_090000.json").touch()
    for _ in range(2):
        result = fgbr("search", archive)
        assert result.exit_code == 3 and "20260311_090000.json" in result.stderr


def test_only_the_gaps_that_a_query_covers_are_reported(fgbr, archive):
    gaps = [{"start": 5, "end": 6, "reason": "damaged"}]
    path = archive / "yard" / "20260310_090000.json"
    write_detections(path, [make_passing_object(track=2)], summary={"gaps": gaps})
    assert fgbr("search", archive).exit_code == 3
    assert fgbr("search", archive, "--after", "09:00:04", "--before", "10:00").exit_code == 3
    assert fgbr("search", archive, "--camera", "gate").exit_code == 0
    assert fgbr("search", archive, "--after", "11:00").exit_code == 0


@pytest.mark.slow
def test_clips_are_cut_from_the_index(fgbr, tmp_path):
    write_video(tmp_path / "a.mp4", [create_background(FRAME)] * 30, fps=5)
    objects = [make_passing_object(track=1), make_passing_object(y=340, track=2)]
    path = write_detections(tmp_path / "a.json", objects)
    fgbr("search", path)
    clips = tmp_path / "new"
    result = fgbr("search", path, "--color", "white", "--clips", clips, "-o", clips / "a.csv")
    assert result.exit_code == 0, result.stderr
    [row] = csv.DictReader((clips / "a.csv").read_text().splitlines())
    assert cv2.imread(str(clips / row["thumbnail"])) is not None
    assert (clips / row["clip"]).stat().st_size
    page = (clips / "index.html").read_text()
    assert row["thumbnail"] in page and "white" in page
