"""Thumbnails and clips. Each frame of the video shows its own number, in black and white bars."""

from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from tracks import SyntheticObject, read_rows, write_detections
from videos import get_packet_spans, read_video, write_video, zero_bytes

from fgbr_cli.analysis.events import find_events
from fgbr_cli.analysis.presentation import cut_clips
from fgbr_cli.analysis.survey import Survey
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.settings.analysis import ClipSettings
from fgbr_cli.video.picture import DecodedPicture
from fgbr_cli.video.segments import decode_segments

SIZE, FPS, BITS = (160, 96), 10, 8
ZONE = "gate:0,0,1,0,1,1,0,1"
B_FRAMES = {"preset": "veryfast", "bf": "3", "b_strategy": "0", "g": "25"}


def create_numbered_frames(count, first=0):
    bits = np.arange(first, first + count)[:, None] >> np.arange(BITS) & 1
    bars = (255 * bits).astype(np.uint8).repeat(SIZE[0] // BITS, 1)
    return list(bars[:, None].repeat(SIZE[1], 1))


def read_frame_numbers(path):
    """Return the number on each frame that a player shows."""
    width = SIZE[0] // BITS
    bars = [image[48, width // 2 :: width] > 128 for _, image in read_video(Path(path), "gray")]
    return [int(bits @ (1 << np.arange(BITS))) for bits in bars]


def create_visitor(start, end, track=1):
    return SyntheticObject([(start, 30, 60), (end, 130, 60)], track, "person", (10, 20))


def write_recording(directory, objects, name="gate.mp4", seconds=12, offset=0, **encoding):
    video = write_video(
        directory / name, create_numbered_frames(seconds * FPS, offset * FPS), fps=FPS, **encoding
    )
    detections_path = video.with_suffix(".json")
    return write_detections(
        detections_path, objects, seconds, size=SIZE, offset=offset, source={"path": name}
    )


@pytest.fixture
def run_events(fgbr, tmp_path):
    clips = tmp_path / "clips"
    return lambda *arguments, zone=ZONE: fgbr(
        "events", "--zone", zone, "--clips", clips, "-o", "-", *arguments
    )


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("a.mp4", {}),
        ("a.mp4", {"options": B_FRAMES, "audio": "aac"}),
        ("a.mkv", {"options": B_FRAMES}),
        ("a.ts", {"options": B_FRAMES}),
        ("a.mp4", {"pix_fmt": "yuv444p"}),
        ("a.avi", {"codec": "mpeg4", "audio": "aac"}),
        ("a.h264", {}),
    ],
)
def test_a_clip_stores_the_visit_and_its_padding_and_no_other_frame(
    run_events, tmp_path, name, encoding
):
    objects = [create_visitor(0.5, 2), create_visitor(5.3, 7, 2), create_visitor(10.5, 11.5, 3)]
    events = read_rows(run_events(write_recording(tmp_path, objects, name, **encoding), "--pad", 1))
    for event, (first, last) in zip(events, [(0, 30), (43, 80), (95, 119)], strict=True):
        assert read_frame_numbers(event["clip"]) == list(range(first, last + 1))
        with av.open(event["clip"], options={"ignore_editlist": "1"}) as clip:
            video = clip.streams.video[0]
            assert (video.codec_context.name, video.codec_context.pix_fmt) == ("h264", "yuv420p")
            assert clip.duration / 1e6 == pytest.approx((last - first + 1) / FPS, abs=0.45)
            assert len(clip.streams.audio) == ("audio" in encoding)
            assert sum(1 for _ in clip.decode(video)) == last - first + 1


@pytest.mark.parametrize(("arguments", "is_copied"), [((), True), (("--reencode",), False)])
def test_a_clip_that_starts_on_a_keyframe_is_copied(run_events, tmp_path, arguments, is_copied):
    detections_path = write_recording(tmp_path, [create_visitor(1, 2)], seconds=5)
    (event,) = read_rows(run_events(detections_path, "--pad", 1, *arguments))
    source_sizes, clip_sizes = (
        [size for _, size in get_packet_spans(Path(path))[:31]]
        for path in (tmp_path / "gate.mp4", event["clip"])
    )
    assert (source_sizes == clip_sizes) == is_copied


def test_a_redactor_supplies_every_frame_and_the_clip_has_no_audio_or_tags(tmp_path):
    tags = {"title": "Gate of the main depot"}
    detections_path = write_recording(
        tmp_path, [create_visitor(1, 2)], seconds=5, audio="aac", tags=tags
    )
    survey = Survey([detections_path], load_scene(zones=[ZONE]))
    redacted_paths = set()

    def redact_frames(input_path, reader, time_ranges):
        redacted_paths.add(input_path)
        white = DecodedPicture.from_array(np.full((SIZE[1], SIZE[0], 3), 255, np.uint8))
        return ((time, white) for time, _ in decode_segments(reader, time_ranges))

    settings = ClipSettings(pad=1)  # from the first frame, so that the clip could be copied
    media = cut_clips(find_events(survey), tmp_path, settings, [], redactor=redact_frames)[1]
    assert redacted_paths == {detections_path}
    assert read_frame_numbers(tmp_path / media.clip) == [255] * 31
    assert cv2.imread(str(tmp_path / media.thumbnail))[..., 2].min() > 200
    assert b"depot" in (tmp_path / "gate.mp4").read_bytes()
    assert b"depot" not in (tmp_path / media.clip).read_bytes()
    with av.open(tmp_path / media.clip) as clip:
        assert not clip.streams.audio


@pytest.mark.parametrize("name", ["a.mp4", "a.ts"])
def test_encoded_clips_far_apart_have_exactly_their_frames(run_events, tmp_path, name):
    objects = [create_visitor(1, 2), create_visitor(7.5, 8, 2), create_visitor(11, 11.9, 3)]
    detections_path = write_recording(
        tmp_path, objects, name, options=B_FRAMES | {"x264-params": "open-gop=1"}
    )
    assert [
        read_frame_numbers(event["clip"])
        for event in read_rows(run_events(detections_path, "--reencode", "--pad", 0.1))
    ] == [list(range(*frames)) for frames in [(9, 22), (74, 82), (109, 120)]]


def test_a_clip_continues_into_the_next_file(run_events, tmp_path):
    files = [
        write_recording(tmp_path, [create_visitor(5, 8)], f"20240517_08300{offset}.mp4", 6, offset)
        for offset in (0, 6)
    ]
    (event,) = read_rows(run_events(*files))
    assert read_frame_numbers(event["clip"]) == list(range(30, 101))
    assert Path(event["clip"]).name == "0001_gate_person_20240517-083005.mp4"


def test_a_long_visit_omits_its_middle(run_events, tmp_path):
    (event,) = read_rows(
        run_events(write_recording(tmp_path, [create_visitor(1, 11)]), "--max-clip", 4, "--pad", 1)
    )
    assert read_frame_numbers(event["clip"]) == [*range(20), *range(101, 120)]
    assert read_video(event["clip"])[-1][0] < 4
    assert "skips its middle" in (tmp_path / "clips" / "index.html").read_text("utf-8")


def test_more_overlapping_events_than_encoders_each_get_a_clip(run_events, tmp_path):
    objects = [create_visitor(2 + track / 10, 4, track) for track in range(1, 10)]
    events = read_rows(
        run_events(write_recording(tmp_path, objects, seconds=5), "--pad", 0, "--reencode")
    )
    assert [read_frame_numbers(event["clip"]) for event in events] == [
        list(range(n, 41)) for n in range(21, 30)
    ]


def test_the_thumbnail_outlines_the_object_in_its_best_view(run_events, tmp_path):
    largest_view = SyntheticObject([(6.3, 80, 60), (6.3, 80, 60)], 1, "person", (12, 24))
    walker = create_visitor(5, 7.6)
    walker.hidden = [(6.25, 6.35)]
    (event,) = read_rows(
        run_events(write_recording(tmp_path, [walker, largest_view]), "--max-clip", 0)
    )
    thumbnail = cv2.imread(event["thumbnail"]).astype(int)
    assert list(thumbnail[10, 25::50, 1] > 128) == [bool(63 >> bit & 1) for bit in range(BITS)]
    ys, xs = np.nonzero(thumbnail[..., 2] - thumbnail[..., 0] > 100)
    assert (xs.mean(), ys.mean()) == pytest.approx((80 * 2.5, 48 * 2.5), abs=6)
    assert event["clip"] == ""


def test_a_clip_of_damaged_video_still_decodes(run_events, tmp_path):
    detections_path = write_recording(tmp_path, [create_visitor(4, 7)])
    zero_bytes(tmp_path / "gate.mp4", *get_packet_spans(tmp_path / "gate.mp4")[55])
    gaps = [{"start": 5.5, "end": 6, "reason": "damaged video data"}]
    (event,) = read_rows(
        run_events(
            write_detections(
                detections_path, [create_visitor(4, 7)], 12, size=SIZE, summary={"gaps": gaps}
            )
        )
    )
    assert read_frame_numbers(event["clip"])[-1] == 90


def test_events_whose_video_is_missing_are_still_listed(run_events, tmp_path):
    files = [
        write_recording(
            tmp_path, [create_visitor(offset + 1, offset + 1.5 + offset / 9)], name, 3, offset
        )
        for offset, name in ((0, "a.mp4"), (3, "b.mp4"), (6, "c.mp4"))
    ]
    (tmp_path / "a.mp4").unlink()
    (tmp_path / "c.mp4").unlink()
    result = run_events(*files)
    assert [bool(event["clip"]) for event in read_rows(result)] == [False, True, False]
    assert result.exit_code == 3
    assert "a.json: its video was not found, so it has no images; likewise 1 other" in result.stderr


@pytest.mark.parametrize(
    ("zone", "part"),
    [("../../x", "x"), ("-rf $(a) <b>", "rf-a-b"), ("?", "zone"), ("北门", "北门")],
)
def test_a_zone_name_makes_a_plain_file_name(run_events, tmp_path, zone, part):
    run_events(
        write_recording(tmp_path, [create_visitor(1, 2)], seconds=3), zone=f"{zone}:0,0,1,0,1,1,0,1"
    )
    stem = f"0001_{part}_person_000001"
    names = {file.name for file in (tmp_path / "clips").iterdir()}
    assert names == {f"{stem}.jpg", f"{stem}.mp4", "index.html"}


def test_the_table_names_clips_from_its_own_directory(fgbr, tmp_path):
    table = tmp_path / "clips" / "events.csv"
    detections_path = write_recording(tmp_path, [create_visitor(1, 2)], seconds=3)
    fgbr("events", detections_path, "--zone", ZONE, "--clips", table.parent, "-o", table)
    assert table.read_text().endswith(",0001_gate_person_000001.mp4,\n")


def test_force_replaces_the_last_run_and_nothing_else(run_events, tmp_path):
    detections_path, clips = (
        write_recording(tmp_path, [create_visitor(1, 2)], seconds=3),
        tmp_path / "clips",
    )
    assert run_events(detections_path).exit_code == 0
    (clips / "0007_mine.mp4").touch()
    assert "already exists" in run_events(detections_path).stderr
    assert len(list(clips.iterdir())) == 4
    assert read_rows(run_events(detections_path, "--force", "--classes", "bus")) == []
    assert {file.name for file in clips.iterdir()} == {"0007_mine.mp4", "index.html"}
