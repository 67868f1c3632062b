"""`fgbr report`: the workbook as openpyxl reads it, and the page as a browser shows it."""

# ruff: noqa: F811

import csv
import json
import re
from datetime import datetime, timedelta

import numpy as np
import openpyxl
import pytest
from browser import browser, page  # noqa: F401
from tracks import (
    FRAME,
    LINE,
    SyntheticObject,
    make_passing_object,
    write_detections,
    write_mot_results,
)
from videos import write_video

from fgbr_cli.reporting import study, workbook
from fgbr_cli.reporting.study import CellFormat, Column, DataSheet, Study

WEST, EAST = '=1+1 <img src=x onerror=alert(1)> "$a$"', "<r>&</r>"
EMPTY_SVG = b'<svg xmlns="http://www.w3.org/2000/svg"/>'
SCENE = f"""
[lines.mid]
points = [[320, 0], [320, 360]]
[zones.{json.dumps(WEST)}]
points = [[100, 50], [200, 50], [200, 340], [100, 340]]
[zones.{json.dumps(EAST)}]
points = [[440, 50], [540, 50], [540, 340], [440, 340]]
[calibration]
image_points = [[0, 0], [640, 0], [640, 360], [0, 360]]
world_points = [[0, 0], [64, 0], [64, 36], [0, 36]]
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The arguments for 12 s of a road at 10 px to the metre. Grey levels rise by 20 a second."""
    directory = tmp_path_factory.mktemp("private-client")
    frames = [np.full(FRAME[::-1], 20 * second, np.uint8) for second in range(12)]
    write_video(directory / "gate_20240517_083000.mp4", frames, fps=1)
    objects = [
        make_passing_object(0, 4, 100, track=1),  # 36 km/h
        make_passing_object(1, 2, 200, track=2, score=0.8),  # 72 km/h
        make_passing_object(7, 4, 100, leftwards=True, track=3, label="truck", score=0.5),
        SyntheticObject([(0, 150, 300), (11, 260, 300)], 4, "person", (15, 40)),  # one arm only
    ]
    (directory / "site.toml").write_text(SCENE, "utf-8")
    detections_path = write_detections(directory / "gate_20240517_083000.json", objects, 12)
    return detections_path, "--scene", directory / "site.toml", "--bin", "6s"


@pytest.fixture
def skip_charts(monkeypatch):
    """Charts take most of a small study's time, so only some runs render them."""

    def skip():
        monkeypatch.setattr(workbook._ReportSheet, "_insert_chart", lambda *arguments: None)
        monkeypatch.setattr(study, "encode_figure", lambda *arguments: EMPTY_SVG)

    return skip


def read_table(worksheet, title):
    """Return the rows under the heading `title`, as dictionaries by column title."""
    rows = iter(worksheet.values)
    next(row for row in rows if row[0] == title)
    header = [cell for cell in next(rows) if cell is not None]
    records = []
    for row in rows:
        if all(cell is None for cell in row[1:]):
            break
        records.append(dict(zip(header, row, strict=False)))
    return records


def read_records(worksheet):
    header, *rows = worksheet.values
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.slow
def test_the_workbook_has_typed_figures_and_its_object_list_corrects_them(
    fgbr, site, tmp_path, skip_charts
):
    path = tmp_path / "study.xlsx"
    assert fgbr("report", *site, "-o", path, "--title", "=2+2").exit_code == 0
    book = openpyxl.load_workbook(path)
    cells = [cell for sheet in book for row in sheet.iter_rows() for cell in row]
    assert {cell.data_type for cell in cells} == {"s", "n", "d"}  # no formula
    assert not any("private-client" in str(cell.value) for cell in cells)
    assert book["Summary"]["A1"].value == "=2+2"
    crossings = read_table(book["Summary"], "Line crossings by class")
    assert [(row["Direction"], row["Car"], row["Truck"], row["Total"]) for row in crossings] == [
        ("left", 0, 1, 1),
        ("right", 2, 0, 2),
        ("both", 2, 1, 3),
    ]
    matrix = read_table(book["Movements"], "Origin-destination matrix of vehicles")
    assert [[str(cell).strip() for cell in row.values()] for row in matrix] == [
        [WEST, "0", "2", "2"],
        [EAST, "1", "0", "1"],
        ["Total", "1", "2", "3"],
    ]
    unmatched = read_table(book["Movements"], "Moving objects that reached one arm only")
    assert [row["Person"] for row in unmatched] == [1, 0, 1]
    # Each object has a crossing and a movement, but only one speed.
    overall = read_table(book["Speeds"], "Speed statistics of motor vehicles")[-1]
    assert list(overall.values())[2:] == pytest.approx([3, 3, 48, 36, 61.2], abs=0.1)
    bins = [row for row in read_records(book["Line bins"]) if row["total"]]
    assert [
        (row["bin_start"], row["direction"], row["total"], row["coverage"]) for row in bins
    ] == [
        (datetime(2024, 5, 17, 8, 30, 0), "right", 2, 1),
        (datetime(2024, 5, 17, 8, 30, 6), "left", 1, 1),
    ]

    objects = read_records(book["Objects"])
    next(row for row in objects if row["class"] == "truck")["class"] = "bicycle"
    next(row for row in objects if row["speed_kmh"] > 70)["rejected"] = "yes"
    with (tmp_path / "edited.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, objects[0], delimiter=";")
        writer.writeheader()
        writer.writerows(reversed(objects))
    assert book["Movements"]._images
    skip_charts()
    arguments = "--corrections", tmp_path / "edited.csv", "--speed-unit", "mph", "--force"
    assert "1 reclassified, 1 rejected" in fgbr("report", *site, "-o", path, *arguments).stderr
    book = openpyxl.load_workbook(path)
    assert "1 object reclassified and 1 rejected" in book["Movements"]["A2"].value
    for sheet, title in ("Summary", "Line crossings by class"), ("Movements", "Movements by class"):
        total = read_table(book[sheet], title)[-1]
        assert (total["Car"], total["Bicycle"], total["Truck"], total["Total"]) == (1, 1, 0, 2)
    for group in "motor vehicles", "bicycles":
        overall = read_table(book["Speeds"], f"Speed statistics of {group}")[-1]
        assert overall["Objects"] == 1
        assert overall["85th percentile (mph)"] == pytest.approx(22.4, abs=0.1)


@pytest.mark.slow
def test_peak_hours_do_not_depend_on_the_bin_and_a_gap_is_not_a_zero(fgbr, tmp_path, skip_charts):
    skip_charts()
    volumes = [1, 2, 4, 3, 3, 1]  # in each quarter hour from 07:00
    starts = [
        900 * quarter + 40 * n for quarter, volume in enumerate(volumes) for n in range(volume)
    ]
    cars = [make_passing_object(start, 24, track=n) for n, start in enumerate(starts, 1)]
    write_detections(tmp_path / "in" / "a_20240517_070000.json", cars, 5400, fps=0.25)
    write_detections(tmp_path / "in" / "a_20240517_100000.json", [], 60, fps=0.25)
    path = tmp_path / "study.xlsx"
    result = fgbr("report", tmp_path / "in", "--line", LINE, "--bin", "1h", "-o", path)
    assert result.exit_code == 0
    assert "its video was not found" in result.stderr
    book = openpyxl.load_workbook(path)
    assert list(read_table(book["Peak hours"], "Peak hours of vehicles")[0].values()) == [
        *("mid: both directions", "Morning", datetime(2024, 5, 17)),
        *(datetime(2024, 5, 17, 7, 15), datetime(2024, 5, 17, 8, 15), 12, 4, 0.75, 1),
    ]
    bins = [row for row in read_records(book["Line bins"]) if row["direction"] == "right"]
    assert [row["total"] for row in bins] == [10, 4, None, 0]
    assert [row["Duration"] for row in read_table(book["Coverage"], "Gaps")] == [
        timedelta(hours=1.5)
    ]


@pytest.mark.slow
def test_the_review_saves_corrections_that_the_next_report_applies_and_keeps(
    fgbr, site, tmp_path, page, skip_charts
):
    def save_corrections():
        with page.expect_download() as download:
            page.click("[name=save]")
        download.value.save_as(corrections_path)
        return corrections_path.read_text().splitlines()

    path, corrections_path = tmp_path / "study.html", tmp_path / "corrections.csv"
    assert fgbr("report", *site, "-o", path, "--thumbnails", 2).exit_code == 0
    page.goto(path.as_uri())
    assert page.get_by_role("cell", name=WEST, exact=True).count() > 0
    cards = page.locator("#objects li")
    confidences = re.findall(r"confidence (0.\d\d)", " ".join(cards.all_text_contents()))
    assert confidences == ["0.50", "0.80", "0.90"]
    assert [card.locator("img").count() for card in cards.all()] == [1, 1, 0]
    page.wait_for_function("[...document.images].every(image => image.naturalWidth)")
    truck_level = cards.first.locator("img").evaluate("""image => {
        const context = new OffscreenCanvas(1, 1).getContext("2d");
        context.drawImage(image, 0, 0);
        return context.getImageData(0, 0, 1, 1).data[0];
    }""")
    assert 20 * 7 - 5 < truck_level < 20 * 11 + 5  # a frame in which the truck is in view
    truck_id, car_id, _ = (card.get_attribute("data-object") for card in cards.all())
    cards.nth(0).locator("select").select_option("van")
    cards.nth(1).get_by_text("Reject").click()
    expected_rows = ["object,class,rejected", f"{truck_id},van,", f"{car_id},,yes"]
    assert save_corrections() == expected_rows

    skip_charts()
    fgbr("report", *site, "-o", path, "--corrections", corrections_path, "--force")
    page.reload()
    assert "1 object reclassified and 1 rejected" in page.text_content(".notice")
    assert page.text_content(".key-figures li") == "2vehicles counted"
    assert save_corrections() == expected_rows
    page.check("[name=changed]")
    assert cards.count() == 2
    page.get_by_text("Restore").click()
    assert save_corrections() == expected_rows[:2]
    page.emulate_media(media="print")
    assert page.is_visible("#method")
    assert not page.is_visible("#review")


@pytest.mark.slow
def test_each_camera_has_its_own_shapes_and_a_time_range_limits_every_figure(
    fgbr, tmp_path, skip_charts
):
    skip_charts()
    cars = [make_passing_object(start, track=start + 1) for start in (0, 5, 10)]
    write_detections(tmp_path / "in" / "gate_20240517_083000.json", cars, 15)
    write_detections(tmp_path / "in" / "yard_20240517_083000.json", cars[:2], 15)
    (tmp_path / "site.toml").write_text(
        "cameras.gate.lines.entry.points = [[320, 0], [320, 360]]\n"
        "cameras.yard.lines.ramp.points = [[300, 0], [300, 360]]\n"
    )
    path = tmp_path / "study.xlsx"
    arguments = "--scene", tmp_path / "site.toml", "--after", "08:30:05", "-o", path
    assert fgbr("report", tmp_path / "in", *arguments).exit_code == 0
    book = openpyxl.load_workbook(path)
    bins = [row for row in read_records(book["Line bins"]) if row["total"]]
    assert [(row["camera"], row["line"], row["total"]) for row in bins] == [
        ("gate", "entry", 2),
        ("yard", "ramp", 1),
    ]
    coverage = read_table(book["Coverage"], "Video that was analysed")[0]
    assert (coverage["From"].second, coverage["Video"]) == (5, timedelta(seconds=10))


@pytest.mark.slow
def test_results_without_classes_frame_size_or_clock_time_give_a_page(fgbr, tmp_path):
    results_path = write_mot_results(tmp_path / "tracks.txt", [make_passing_object()])
    zones = "--zone", "a:100,50,200,50,200,340,100,340", "--zone", "b:440,50,540,50,540,340,440,340"
    path = tmp_path / "study.html"
    assert (
        fgbr("report", results_path, "--fps", 10, *zones, "--no-review", "-o", path).exit_code == 0
    )
    text = path.read_text("utf-8")
    assert "<b>1</b>unclassified objects counted" in text
    assert "Origin-destination matrix of unclassified objects" in text
    assert "<script" not in text


def test_bad_arguments_write_nothing(fgbr, site, tmp_path):
    corrections_path, output = tmp_path / "corrections.csv", tmp_path / "study.html"
    corrections_path.write_text("object,class\nobj-000000000000,bus\n")
    for arguments, expected_message in [
        ((*site, "-o", output, "--corrections", corrections_path), "'obj-000000000000'"),
        ((*site, "-o", output, "-o", tmp_path / "study.pdf"), "ends in .xlsx or .html"),
        ((*site, "-o", output, "--corrections", "study.xlsx"), "its Objects sheet as CSV"),
        ((site[0], "-o", output), "needs a line, or two or more zones"),
    ]:
        result = fgbr("report", *arguments)
        assert result.exit_code == 1
        assert expected_message in result.stderr
    assert list(tmp_path.iterdir()) == [corrections_path]


def test_data_sheets_keep_the_type_and_the_text_of_each_cell(tmp_path):
    row = [
        " <b>&",
        "=1+1",
        datetime(2024, 5, 17, 8, 30, 1, 500_000),
        timedelta(hours=30),
        None,
        0.25,
    ]
    formats = "TEXT", "TEXT", "TIME", "TIME", "COUNT", "PERCENT"
    sheet = DataSheet("Objects", [Column("x", CellFormat[name]) for name in formats], [row, row])
    workbook.save_workbook(tmp_path / "study.xlsx", Study("Study", [], [], []), [sheet])
    book = openpyxl.load_workbook(tmp_path / "study.xlsx", read_only=True)
    assert list(book["Objects"].values)[1:] == [tuple(row)] * 2
    assert (book["Objects"]["B2"].data_type, book["Objects"]["F3"].number_format) == ("s", "0.0%")
    book.close()


def test_rows_past_a_worksheets_limit_continue_on_the_next(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "_MAX_DATA_ROWS", 2)
    sheet = DataSheet("Objects", [Column("name", CellFormat.TEXT)], [["007"], ["b"], ["c"], ["d"]])
    workbook.save_workbook(tmp_path / "study.xlsx", Study("Study", [], [], []), [sheet])
    book = openpyxl.load_workbook(tmp_path / "study.xlsx")
    assert {sheet.title: [row[0] for row in sheet.values] for sheet in book.worksheets[1:]} == {
        "Objects": ["name", "007", "b"],
        "Objects 2": ["name", "c", "d"],
    }
