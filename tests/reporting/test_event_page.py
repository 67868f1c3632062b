"""The page of events, in a real browser."""

# ruff: noqa: F811

import re
from dataclasses import replace

import pytest
from browser import browser, page  # noqa: F401
from tracks import SyntheticObject, write_detections
from videos import SIZE, create_moving_square, write_video

from fgbr_cli.analysis.events import find_events
from fgbr_cli.analysis.presentation import write_event_page
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.formats.scene import load_scene

MARKUP_NAME = "<img src=x onerror=alert(1)>\"'&amp;{{ 7 * 7 }}"
WHOLE_FRAME = "0,0,1,0,1,1,0,1"


def get_visible_titles(page):
    return page.locator("#events li:not([hidden]) b").all_text_contents()


@pytest.mark.slow
def test_the_page_filters_sorts_and_plays_events(fgbr, tmp_path, page):
    write_video(tmp_path / "gate.mp4", create_moving_square(80), fps=10)
    car = SyntheticObject([(1.5, 30, 60), (2.5, 130, 60)], size=(20, 10))
    person = SyntheticObject([(3.5, 30, 80), (6.5, 130, 80)], 2, "person", (10, 20))
    summary = {"gaps": [{"start": 7.5, "end": 7.8, "reason": "damaged video data"}]}
    path = write_detections(tmp_path / "gate.json", [car, person], 8, size=SIZE, summary=summary)
    zone = f"{MARKUP_NAME}:{WHOLE_FRAME}"
    fgbr("events", path, "--zone", zone, "--pad", 0.5, "--clips", tmp_path / "clips")
    page.goto(((tmp_path / "clips").rename(tmp_path / "sent #1") / "index.html").as_uri())

    titles = [f"car in {MARKUP_NAME}", f"person in {MARKUP_NAME}"]
    assert get_visible_titles(page) == titles
    page.wait_for_function("[...document.images].every(image => image.naturalWidth === 400)")
    assert page.text_content(".missing li") == "gate: 00:00:07.500 to 00:00:07.800"
    page.select_option("[name=order]", "longest")
    assert get_visible_titles(page) == titles[::-1]
    page.select_option("[name=class]", "car")
    assert get_visible_titles(page) == titles[:1]
    page.select_option("[name=class]", "")
    page.fill("[name=dwell]", "2")
    assert get_visible_titles(page) == titles[1:]
    page.fill("[name=dwell]", "")
    for selector, expected_seconds in ("#events a", 4.1), ("#next", 2.1):
        page.click(selector)
        page.wait_for_function("document.querySelector('video').readyState >= 2")
        duration = page.evaluate("document.querySelector('video').duration")
        assert duration == pytest.approx(expected_seconds, abs=0.05)


@pytest.mark.slow
def test_matches_are_filtered_by_color_date_and_time_of_day(tmp_path, page):
    matches = {
        "20240517_120000": ("car", ("red",)),
        "20240517_235958": ("person", ("blue", "red")),
        "20240518_053000": ("bus", ()),
    }
    for time, (label, _) in matches.items():
        subject = SyntheticObject([(1, 30, 60), (4, 130, 60)], 1, label, (20, 10))
        write_detections(tmp_path / f"gate_{time}.json", [subject], 5, size=SIZE)
    survey = Survey([tmp_path], load_scene(zones=[f"all:{WHOLE_FRAME}"]))
    events = [
        replace(event, colors=colors, visit=replace(event.visit, zone=""))
        for event, (_, colors) in zip(find_events(survey), matches.values(), strict=True)
    ]
    with (tmp_path / "index.html").open("w", encoding="utf-8") as stream:
        write_event_page(stream, events, {}, survey.cameras, [], noun="match")
    page.goto((tmp_path / "index.html").as_uri())

    assert page.text_content("h1") == "3 matches"
    assert not page.is_visible("[name=zone]")
    for field, value, expected in (
        ("color", "red", ["car", "person"]),
        ("date", "2024-05-18", ["bus"]),
    ):
        page.select_option(f"[name={field}]", value)
        assert get_visible_titles(page) == expected
        page.select_option(f"[name={field}]", "")
    for after, before, expected in [
        ("12:00:03", "", ["car", "person"]),
        ("12:00:05", "", ["person"]),
        ("22:00", "06:00", ["person", "bus"]),
        ("", "00:00:01", ["person"]),  # the visit continues past midnight
    ]:
        page.fill("[name=after]", after)
        page.fill("[name=before]", before)
        assert get_visible_titles(page) == expected


def test_cameras_are_merged_by_time_and_a_truncated_end_is_listed(fgbr, tmp_path):
    car = SyntheticObject([(1, 30, 60), (2, 130, 60)], size=(20, 10))
    summary = {"gaps": [{"start": 3, "end": 9, "reason": "the file is truncated"}]}
    for seed, name in enumerate(["door_20240517_221500", "gate_20240517_083000"]):
        write_video(tmp_path / f"{name}.mp4", create_moving_square(30, seed=seed), fps=10)
        write_detections(tmp_path / f"{name}.json", [car], 3, size=SIZE, summary=summary)
    fgbr("events", tmp_path, "--zone", f"all:{WHOLE_FRAME}", "--clips", tmp_path / "clips")
    text = (tmp_path / "clips" / "index.html").read_text("utf-8")
    assert re.findall('data-camera="(.*?)"', text) == ["gate", "door"]
    assert "gate: 2024-05-17 08:30:03.000 to 2024-05-17 08:30:09.000" in text
