import gc
import io
import itertools
import os
import struct
import subprocess
import sys
import threading
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from unusual_videos import INTRA_REFRESH_OPTIONS
from videos import (
    B_FRAME_OPTIONS,
    create_moving_square,
    get_packet_spans,
    write_damaged_video,
    write_images,
    write_video,
    zero_bytes,
)

from fgbr_cli import FgbrError, VideoReader
from fgbr_cli.structures import Gap
from fgbr_cli.video.gaps import add_gap
from fgbr_cli.video.prefetch import MAX_LIVE_BATCHES, prefetch
from fgbr_cli.video.segments import decode_segments


def fingerprint_frames(frames):
    return [(frame.number, frame.time, zlib.crc32(frame.picture.gray())) for frame in frames]


def test_a_range_keeps_the_recordings_numbers_and_times_on_every_iteration(clip):
    expected = [(26 + n, (25 + n) / 25) for n in range(5)]
    with VideoReader(clip, start=1, end=1.2) as video:
        for _ in range(2):
            assert [(frame.number, frame.time) for frame in video] == expected


@pytest.mark.parametrize(
    "arguments", [{"start": 9}, {"start": 1, "end": 1}, {"fps": 0}, {"rotate": 45}]
)
def test_invalid_arguments_are_rejected(clip, arguments):
    with pytest.raises(FgbrError, match=r"clip\.mp4"), VideoReader(clip, **arguments) as video:
        list(video)


def test_fps_overrides_timestamps(clip):
    with VideoReader(clip, fps=5) as video:
        assert [frame.time for frame in video] == pytest.approx(np.arange(50) / 5)


def test_times_come_from_timestamps_when_the_header_is_wrong(tmp_path):
    times = [n / 10 for n in range(50)]
    with VideoReader(write_video(tmp_path / "a.mkv", fps=30, times=times)) as video:
        assert [frame.time for frame in video] == pytest.approx(times)


def test_the_frame_rate_is_assumed_only_without_timestamps_or_fps(clip, tmp_path):
    images = create_moving_square(2)
    paths = clip, write_video(tmp_path / "a.h264", images), write_images(tmp_path / "b", images)
    assert [VideoReader(path).source.fps_assumed for path in paths] == [False, True, True]
    assert not any(VideoReader(path, fps=5).source.fps_assumed for path in paths)


def test_the_recording_id_follows_the_content(tmp_path):
    paths = [
        write(tmp_path / f"{index}{suffix}", create_moving_square(2, seed=seed))
        for write, suffix in ((write_video, ".mp4"), (write_images, ""))
        for index, seed in enumerate((0, 0, 1))
    ]
    ids = [VideoReader(path).source.recording_id for path in paths]
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 3, 5]


def test_damaged_frames_are_marked_until_the_next_keyframe(tmp_path):
    with VideoReader(write_damaged_video(tmp_path / "a.mp4")) as video:
        assert [frame.time for frame in video if frame.damaged] == [1.04, 1.08, 1.12, 1.16]
        assert [(gap.start, gap.end) for gap in video.gaps] == [(1.0, 1.2)]


def test_damage_in_a_b_frame_is_reported(tmp_path):
    path = write_video(tmp_path / "a.mp4", options=B_FRAME_OPTIONS)
    position, size = get_packet_spans(path)[11]  # the B-frame at 0.36 s, which nothing references
    with VideoReader(zero_bytes(path, position + 6, size - 6)) as video:
        list(video)
        assert [gap.start for gap in video.gaps] == [0.36]


@pytest.mark.parametrize(
    "options",
    [
        INTRA_REFRESH_OPTIONS,
        {"bf": "2", "x264-params": "intra-refresh=1:keyint=12:b-adapt=0"},
        {"bf": "3", "x264-params": "open-gop=1:keyint=10:b-adapt=0"},
    ],
)
def test_seeking_gives_the_same_frames_as_reading_from_the_start(options, tmp_path):
    path = write_video(tmp_path / "a.mp4", options=options)
    with VideoReader(path) as video:
        expected = fingerprint_frames(video)
    for index in range(1, 50, 3):
        with VideoReader(path, start=index / 25) as video:
            assert fingerprint_frames(video) == expected[index:]
            assert not video.gaps
            pictures = decode_segments(video, [(index / 25, 2)])
            checksums = {round(time * 25): zlib.crc32(p.gray()) for time, p in pictures}
        assert [checksums[n] for n in range(index, 50)] == [row[2] for row in expected[index:]]
    assert min(checksums) > 20  # the earlier frames were not decoded


def test_intra_refresh_heals_damage(tmp_path):
    path = write_video(tmp_path / "a.mp4", options=INTRA_REFRESH_OPTIONS)
    with VideoReader(path) as video:
        expected = {frame.time: zlib.crc32(frame.picture.gray()) for frame in video}
    with VideoReader(zero_bytes(path, *get_packet_spans(path)[15])) as video:
        valid_frames = [frame for frame in video if not frame.damaged]
        (gap,) = video.gaps
    assert gap.start == 0.6 and gap.end <= 1.3
    assert all(zlib.crc32(frame.picture.gray()) == expected[frame.time] for frame in valid_frames)


def test_a_stream_that_begins_at_a_recovery_point_reports_its_lost_frames(tmp_path):
    path = write_video(tmp_path / "a.ts", options=INTRA_REFRESH_OPTIONS)
    data = path.read_bytes()
    path.write_bytes(data[:564] + data[get_packet_spans(path)[10][0] :])
    with VideoReader(path) as video:
        expected, (gap,) = fingerprint_frames(video), video.gaps
    assert gap.reason.startswith(f"{40 - len(expected)} frames before")
    with VideoReader(path, start=expected[-2][1]) as video:
        assert fingerprint_frames(video) == expected[-2:]


def test_an_unreadable_image_is_a_gap_and_keeps_its_number(tmp_path):
    (write_images(tmp_path, create_moving_square(4)) / "3.png").write_bytes(b"")
    with VideoReader(tmp_path, fps=1) as video:
        assert [frame.number for frame in video] == [1, 2, 4]
        assert video.gaps == [Gap(2, 3, "3.png is not a readable image")]


def test_images_are_rotated(tmp_path):
    images = create_moving_square(1)
    with VideoReader(write_images(tmp_path, images), rotate=90) as video:
        (frame,) = video
    assert video.source.size == (96, 160)
    np.testing.assert_array_equal(frame.picture.rgb(), np.rot90(images[0], -1))


def test_a_zoneminder_event_is_its_captures_or_its_video(tmp_path):
    images = create_moving_square(4)
    write_images(tmp_path, images, "{:05}-capture.jpg")
    write_images(tmp_path, images[:2], "{:05}-analyse.jpg")
    for name in ("snapshot.jpg", "alarm.jpg", "snapshot-48x64.jpg", "objdetect.jpg"):
        write_images(tmp_path, images[:1], name)
    with VideoReader(tmp_path) as video:
        assert len(list(video)) == 4
    write_video(tmp_path / "1207-video.mp4", images, fps=5)
    with VideoReader(tmp_path) as video:
        assert [frame.time for frame in video] == [0, 0.2, 0.4, 0.6]


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts", "a.avi", "a.h264"])
def test_standard_input_is_read_like_the_file_and_can_be_reopened(name, tmp_path, monkeypatch):
    path = write_video(tmp_path / name, create_moving_square(15))
    with VideoReader(path) as video:
        expected = fingerprint_frames(video)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    for start_index in (0, 12):
        with VideoReader("-", start=start_index / 25) as video:
            assert fingerprint_frames(video) == expected[start_index:]
            assert not video.gaps


def test_a_named_pipe_is_rejected_without_blocking(tmp_path):
    os.mkfifo(tmp_path / "a.mp4")
    with pytest.raises(FgbrError, match="pipe"):
        VideoReader(tmp_path / "a.mp4")


def test_an_abandoned_iteration_leaves_no_thread(clip):
    initial_threads = set(threading.enumerate())
    next(iter(VideoReader(clip)))
    gc.collect()
    assert set(threading.enumerate()) <= initial_threads


def test_prefetching_is_bounded_and_propagates_exceptions():
    counter = itertools.count()
    items = prefetch(counter, 8)
    assert list(itertools.islice(items, 20)) == list(range(20))
    items.close()
    assert next(counter) <= 20 + 8 * MAX_LIVE_BATCHES
    with pytest.raises(ZeroDivisionError):
        list(prefetch((1 / n for n in (1, 0)), 1))


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 6))))
def test_gaps_are_the_union_of_the_added_ranges(ranges):
    gaps = []
    for start, length in ranges:
        add_gap(gaps, start, start + length, "")
    covered = [second for gap in gaps for second in range(int(gap.start), int(gap.end))]
    assert covered == sorted({start + n for start, length in ranges for n in range(length)})
    assert all(a.end < b.start for a, b in itertools.pairwise(gaps))


@pytest.mark.slow
def test_oversized_frames_are_rejected_under_a_memory_limit(tmp_path):
    (tmp_path / "a.y4m").write_bytes(b"YUV4MPEG2 W16000 H16000 F25:1 C444\nFRAME\n" + bytes(99))
    png_path = write_images(tmp_path / "images", create_moving_square(1)) / "1.png"
    png = bytearray(png_path.read_bytes())
    png[16:24] = struct.pack(">II", 30_000, 30_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    png_path.write_bytes(png)
    script = """if True:
        import resource, fgbr_cli
        resource.setrlimit(resource.RLIMIT_DATA, (500 * 2**20,) * 2)
        for name in "a.y4m", "images":
            try:
                fgbr_cli.VideoReader(name)
            except fgbr_cli.FgbrError as error:
                print(error)
    """
    process = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert process.stdout.count("67,108,864 pixels") == 2, process
