"""Start times and cameras in the paths that recorders write."""

from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fgbr_cli.timestamps.clock import Clock

# Two consecutive recordings of one camera: at 2024-05-17 23:59:05, and at 00:01:05 the next day.
RECORDER_PATHS = {
    "Hikvision": ("ch01_20240517235905.mp4", "ch01_20240518000105.mp4"),
    "Hikvision web client": (
        "2024-05-17/192.168.1.64_01_20240517235905000.mp4",
        "2024-05-18/192.168.1.64_01_20240518000105000.mp4",
    ),
    "Hikvision export": (
        "IP Camera1_NVR_NVR_20240517235905_20240518000105_918273.mp4",
        "IP Camera1_NVR_NVR_20240518000105_20240518000305_12044.mp4",
    ),
    "Dahua export": (
        "NVR_ch1_main_20240517235905_20240518000105.dav",
        "NVR_ch1_main_20240518000105_20240518000305.dav",
    ),
    "Dahua camera": (
        "gate/2024-05-17/001/dav/23/23.59.05-00.01.05[M][0@0][0].dav",
        "gate/2024-05-18/001/dav/00/00.01.05-00.03.05[R][0@0][0].dav",
    ),
    "Dahua recorder": (
        "2024-05-17/0/dav/23/0/1/98673/23.59.05-00.01.05[M][0@0][0].dav",
        "2024-05-18/0/dav/00/0/1/98702/00.01.05-00.03.05[M][0@0][0].dav",
    ),
    "Dahua FTP": (
        "gate/2024-05-17/23.59.05-00.01.05[M][0@0][0].dav",
        "gate/2024-05-18/00.01.05-00.03.05[R][0@0][0].dav",
    ),
    "Reolink card": (
        "Mp4Record/2024-05-17/RecM01_DST20240517_235905_000105_6D28808_1A468F9.mp4",
        "Mp4Record/2024-05-18/RecM01_20240518_000105_000305_6D28808_2B00C1.mp4",
    ),
    "Reolink FTP": (
        "2024/05/17/Gate_00_20240517235905.mp4",
        "2024/05/18/Gate_00_20240518000105.mp4",
    ),
    "UniFi Protect": ("Door - 5-17-2024, 11.59.05pm.mp4", "Door - 5-18-2024, 12.01.05am.mp4"),
    "Blue Iris": ("202405/gate.20240517_235905.bvr", "202405/gate.20240518_000105.bvr"),
    "ZoneMinder": ("3/24/05/17/23/59/05/841-video.mp4", "3/24/05/18/00/01/05/842-video.mp4"),
    "ZoneMinder images": ("3/24/05/17/23/59/05", "3/24/05/18/00/01/05"),
    "Synology": (
        "Gate2/20240517PM/Gate220240517-235905-1715983145.mp4",
        "Gate2/20240518AM/Gate2-20240518-000105-1715983265123-7.mp4",
    ),
    "Axis": (
        "20240517/23/20240517_235905_857A_ACCC8E000001/20240517_23/20240517_235905_5E30.mkv",
        "20240518/00/20240518_000105_11F0_ACCC8E000001/20240518_00/20240518_000105_A0B1.mkv",
    ),
    "Milestone": ("Gate/5_17_2024 11_59_05 PM.mkv", "Gate/5_18_2024 12_01_05 AM.mkv"),
    "Tapo": ("20240517_235905_tp00041.mp4", "20240518_000105_tp00042.mp4"),
    "motionEye": ("Camera1/2024-05-17/23-59-05.mp4", "Camera1/2024-05-18/00-01-05.mp4"),
    "Shinobi": ("key/gate/2024-05-17T23-59-05.mp4", "key/gate/2024-05-18T00-01-05.mp4"),
    "Aqara": ("gate/20240517/235905.mp4", "gate/20240518/120105.mp4"),
    "Yi": ("record/2024Y05M17D23H/59M05S60.mp4", "record/2024Y05M18D00H/E101M05S60.mp4"),
    "nested dates": ("2024/05/17/23/gate/59.05.mp4", "2024/05/18/00/gate/01.05.mp4"),
    "month and day": ("2024-05/17/gate/23-59-05.mp4", "2024-05/18/gate/00-01-05.mp4"),
    "own directory": ("gate/2024-05-17_23-59-05/video.mp4", "gate/2024-05-18_00-01-05/video.mp4"),
    "dated directory": (
        "site 2024-05-17/a_20240517_235905.ts",
        "site 2024-05-18/a_20240518_000105.ts",
    ),
}


def parse_time(path, tags=None):
    start = Clock().find_start_time(path, tags)
    return start and start.time.isoformat()


def count_cameras(paths, duration=60):
    clock = Clock()
    recordings = [(Path(path), clock.find_start_time(path).time, duration) for path in paths]
    return len(set(clock.assign_camera_keys(recordings)))


@pytest.mark.parametrize(("first", "second"), RECORDER_PATHS.values(), ids=RECORDER_PATHS)
def test_recorder_paths_give_the_time_and_one_camera(first, second):
    assert parse_time(first) == "2024-05-17T23:59:05"
    assert parse_time(second) in ("2024-05-18T00:01:05", "2024-05-18T12:01:05")
    assert ("120105" in second) == ("T12" in parse_time(second))
    assert Clock().get_camera_key(first) == Clock().get_camera_key(second)


@pytest.mark.parametrize(
    "name",
    [
        "gate_20240517_083005.mp4",
        "2024-05-17 08-30-05.mkv",
        "2024-05-17T08:30:05.ts",
        "2024-5-17-8-30-5.mp4",
        "Front Door 2024-05-17 at 08.30.05.mov",
        "Front Door 2024-05-17 at 8.30.05\u202fAM.mov",
        "vlc-record-2024-05-17-08h30m05s-cam.avi",
        "2024_0517_083005_001.MP4",
        "20240517-083005-084500_192.168.1.11-CH2.avi",
        "20240517_083005-0042.mp4",
        "20240517_083005_pmx.mp4",
        "20240517_083005_WEST.mp4",
        "2024.05.17 08.30.05",
        "17-05-2024_083005.mp4",
        "17-May-2024 08.30.05.mp4",
        "gate_May.17.2024_08.30.05.avi",
        "2024-05-17/event12-08:30:05.mkv",
        "2024-05-17/gate_083005.mp4",
        "20240517/08/30.05.mp4",
    ],
)
def test_spellings_of_a_local_time(name):
    assert parse_time(name) == "2024-05-17T08:30:05"


@pytest.mark.parametrize(
    ("zone", "expected"),
    [
        *((zone, "+00:00") for zone in ("Z", " UTC", "_utc", " GMT", "+00_00", " (UTC)")),
        *((zone, "+02:00") for zone in ("+0200", "+02", " +02:00", "_+0200", " GMT+2", " CEST")),
        *((zone, "-05:00") for zone in ("-0500", "-05:00", "-05-00", " -0500", "\u221205:00")),
        *((zone, "-05:00") for zone in (" UTC-5", " (UTC-05_00)", "_GMT-0500", " EST")),
        *((zone, "+05:30") for zone in ("+0530", " GMT+5.30", "UTC+05:30")),
    ],
)
@pytest.mark.parametrize("time", ["2024-05-17 - 08.30.05", "20240517_083005", "20240517T083005"])
def test_utc_offsets_are_read_and_are_no_part_of_the_camera(time, zone, expected):
    assert parse_time(f"Gate - {time}{zone}.mp4") == f"2024-05-17T08:30:05{expected}"
    assert Clock().get_camera_key(f"/Gate - {time}{zone}.mp4") == "/Gate"


@pytest.mark.parametrize(
    ("time", "expected"),
    [
        ("08.00.00 p.m..mp4", "20:00:00"),
        ("08.00.00 p.m.mp4", "20:00:00"),
        ("8.00.00 p. m..mp4", "20:00:00"),
        ("8.00 p.m", "20:00:00"),
        ("08.00.00.PM", "20:00:00"),
        ("08-00-00-pm.mp4", "20:00:00"),
        ("080000PM.mp4", "20:00:00"),
        ("PM 8.00.00.mp4", "20:00:00"),
        ("8pm.mp4", None),
        ("12.15.00 AM.mp4", "00:15:00"),
        ("12.15.00 PM.mp4", "12:15:00"),
        ("20.00.00 PM.mp4", "20:00:00"),
        ("11.55.00 AM - 12.10.00 PM.mp4", "11:55:00"),
    ],
)
def test_twelve_hour_times(time, expected):
    assert parse_time(f"gate 2024-05-17 {time}") == (expected and f"2024-05-17T{expected}")
    assert not expected or Clock().get_camera_key(f"/gate 2024-05-17 {time}") == "/gate"


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("gate-1715934605.mp4", "2024-05-17T08:30:05+00:00"),
        ("1715934605-1715934665.mp4", "2024-05-17T08:30:05+00:00"),
        ("gate-1715934605.250000-k3x9ab.mp4", "2024-05-17T08:30:05.250000+00:00"),
        ("recordings/2024-05-17/08/gate/30.05.mp4", "2024-05-17T08:30:05+00:00"),
        ("record/20240517/08/30.mp4", "2024-05-17T08:30:00"),
        ("2024/05/17/08-30.mp4", "2024-05-17T08:30:00"),
        ("gate_20240517_0830.mp4", "2024-05-17T08:30:00"),
        ("gate_20240517_0830-0900.mp4", "2024-05-17T08:30:00"),
        (
            "Door 1-2-2024, 8.30.05 PM CST - 1-2-2024, 8.35.05 PM CST.mp4",
            "2024-01-02T20:30:05-06:00",
        ),
        (
            "Door 5-6-2024, 08.30.05 GMT+2 - 5-6-2024, 08.35.05 GMT+2.mp4",
            "2024-05-06T08:30:05+02:00",
        ),
    ],
)
def test_other_spellings(path, expected):
    assert parse_time(path) == expected


@pytest.mark.parametrize(
    "path",
    [
        "01-02-2024_083000.mp4",
        "gate 2024-05-17 08.30.00 IST.mp4",
        "gate 2024-05-17 08.30.00+0517.mp4",
        "gate 2024-05-17 08.30.00 UTC+25.mp4",
    ],
)
def test_a_time_that_cannot_be_read_completely_is_not_replaced_by_the_export_time(path):
    assert parse_time(path, {"creation_time": "2024-06-20T10:00:00Z"}) is None


def test_a_tag_of_the_same_day_decides_between_day_and_month():
    tags = {"creation_time": "2024-02-01T07:30:00Z"}
    assert parse_time("01-02-2024_083000.mp4", tags) == "2024-02-01T08:30:00"


@pytest.mark.parametrize(
    "path",
    [
        "MVI_40852.mp4",
        "20241399_083000.mp4",
        "2024-05-17.mp4",
        "2024-05-17/000123.mp4",
        "1/2024-05-17/123456/123456-video.mp4",
        "backup_20240520_101500/gate.mp4",
    ],
)
def test_other_numbers_are_not_times(path):
    assert parse_time(path) is None


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["a_20240517_0001", "a_20240517_0002", "a_20240517_0003"], None),
        (["a_20240517_0001", "a_20240517_0016"], "2024-05-17T00:01:00"),
        (["a_20240517_000001", "a_20240517_000002"], None),
        (["20240517_083000-0100", "20240517_082900-0099"], "2024-05-17T08:30:00"),
        (["20240517_083000-0500", "20240517_084500-0500"], "2024-05-17T08:30:00-05:00"),
    ],
)
def test_other_files_in_the_directory_distinguish_counters_from_times(names, expected, tmp_path):
    for name in names:
        (tmp_path / f"{name}.mp4").touch()
    assert parse_time(tmp_path / f"{names[0]}.mp4") == expected


@pytest.mark.parametrize(
    ("template", "numbers", "expected"),
    [
        ("{number}-{time}", "041 042 043", 1),
        ("{number}-{time}", "01 02", 1),
        ("{number}-{time}", "98 99 100 01 02", 1),
        ("0-{number}-{time}", "07 08 09", 1),
        ("gate_{time}_{number}", "001 002", 1),
        ("gate_{time}_{number}", "9 10 11", 1),
        ("gate_{number}_{time}", "0041 0042", 1),
        ("gate_{time}_part{number}", "1 2", 1),
        ("cam{number}_{time}", "001 002 003", 3),
        ("{time}_ch_{number}", "01 02 03", 3),
        ("Gate {number} {time}", "1 2 3", 3),
        ("192.168.1.{number}_{time}", "101 102 103", 3),
        ("192.168.1.64_{number}_{time}", "01 02 03", 3),
        ("{number}_{time}", "101 102", 2),
        ("{number}-{time}", "001 002 001 002", 2),
        ("{number}-{time}", "001 001 001 002 002 002", 2),
    ],
)
def test_sequence_numbers_are_distinguished_from_cameras(template, numbers, expected):
    names = [
        template.format(number=number, time=f"2024051708{5 * index:02}00") + ".mp4"
        for index, number in enumerate(numbers.split())
    ]
    assert count_cameras(names) == expected


@pytest.mark.parametrize(
    "paths",
    [
        ("001-20240517083000.mp4", "002-20240517083002.mp4"),
        ("2024-05-17/01/20240517_083000.mp4", "2024-05-17/02/20240517_084500.mp4"),
        ("2024-05-17/08/gate/59.50.mp4", "2024-05-17/09/yard/00.00.mp4"),
        ("RecM01_20240517_083005_083105_6D_1A.mp4", "RecM02_20240517_083105_083205_6D_1A.mp4"),
        ("20240517_083000_cam1.mp4", "20240517_084500_cam2.mp4"),
        ("north/20240517_083000.mp4", "south/20240517_084500.mp4"),
    ],
)
def test_two_cameras_stay_two(paths):
    assert count_cameras(paths) == 2


@given(
    st.datetimes(datetime(2001, 1, 1), datetime(2099, 1, 1)),
    st.sampled_from(["%Y%m%d", "%Y-%m-%d", "%Y.%m.%d", "%Y_%m_%d", "%d-%b-%Y"]),
    st.sampled_from(["_", " ", "-", "T", " - "]),
    st.sampled_from(["%H%M%S", "%H-%M-%S", "%H.%M.%S", "%I.%M.%S %p", "%I%M%S%p"]),
)
def test_a_formatted_time_is_read_back(time, date_format, separator, time_format):
    name = time.strftime(f"/gate_{date_format}{separator}{time_format}.mp4")
    assert parse_time(name) == time.replace(microsecond=0).isoformat()
    assert Clock().get_camera_key(name) == "/gate"
