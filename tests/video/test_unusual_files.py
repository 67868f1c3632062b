"""Every kind of recording is read completely, upright and with true times, or rejected clearly."""

import random
import zlib

import cv2
import numpy as np
import pytest
from unusual_videos import H265_OPTIONS, HIGH_BIT_RATE_OPTIONS, READABLE_CASES, REJECTED_CASES
from videos import create_moving_square, get_packet_spans, write_video, zero_bytes

from fgbr_cli import FgbrError, VideoReader


def fingerprint_frames(frames):
    return [(f.number, f.time, f.damaged, zlib.crc32(f.picture.gray())) for f in frames]


@pytest.mark.parametrize("name", READABLE_CASES)
def test_readable_case(name, tmp_path, monkeypatch):
    case = READABLE_CASES[name]
    case.write(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    with VideoReader(name) as video:
        frames, gaps = list(video), video.gaps
    assert video.source.size == case.size
    is_exact = isinstance(case.frame_count, int)
    assert len(frames) in ([case.frame_count] if is_exact else case.frame_count)
    assert [frame.number for frame in frames] == list(range(1, len(frames) + 1))
    times = [frame.time for frame in frames]
    assert times[0] == 0 and (np.diff(times) > 0).all()
    assert times[-1] == pytest.approx(case.last_time, abs=0.002 if is_exact else 0.065)
    if case.gap_time is None:
        assert not gaps
    else:
        assert any(gap.start - 0.03 <= case.gap_time <= gap.end for gap in gaps)

    source_images = create_moving_square()[case.first_index :]
    for index in {0, len(frames) - 1 if is_exact else 15}:
        expected, picture = cv2.resize(source_images[index], case.size), frames[index].picture
        expected_gray = cv2.cvtColor(expected, cv2.COLOR_RGB2GRAY)
        assert cv2.absdiff(picture.gray(), expected_gray).mean() < 4
        assert picture.gray()[expected_gray == 255].mean() > 235  # the square's position
        assert name == "gray.mkv" or cv2.absdiff(picture.rgb(), expected).mean() < 10
        crop = picture.rgb()[20:60, 8:120]
        assert cv2.absdiff(picture.rgb_region((8, 20, 120, 60)), crop).mean() < 5

    start_index = len(frames) * 3 // 4
    with VideoReader(name, start=times[start_index]) as video:
        assert fingerprint_frames(video) == fingerprint_frames(frames[start_index:])


@pytest.mark.parametrize("matrix", ["ITU601", "ITU709"])
@pytest.mark.parametrize("color_range", ["MPEG", "JPEG"])
def test_colors_follow_matrix_and_range_tags(matrix, color_range, tmp_path):
    green = np.full((32, 32, 3), (20, 220, 40), np.uint8)
    options = {"dst_colorspace": matrix, "dst_color_range": color_range}
    with VideoReader(write_video(tmp_path / "a.mp4", [green], color_options=options)) as video:
        picture = video.first_picture
    for image in (
        picture.rgb(),
        picture.rgb((8, 8)),
        picture.rgb_region((3, 5, 20, 30), (8, 8)),
        picture.yuv((8, 8)).rgb(),
    ):
        assert image.mean((0, 1)) == pytest.approx(green[0, 0], abs=4)


@pytest.mark.parametrize("name", REJECTED_CASES)
def test_rejected_case(name, tmp_path, fgbr):
    write, cause = REJECTED_CASES[name]
    write(tmp_path / name)
    initial_paths = set(tmp_path.iterdir())
    result = fgbr("detect", tmp_path / name, "-o", tmp_path / "out.json")
    assert result.exit_code == 1
    (line,) = result.stderr.splitlines()
    assert f"{name}: " in line and cause in line.partition(f"{name}: ")[2]
    assert set(tmp_path.iterdir()) == initial_paths


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        *((f"a.{suffix}", {}) for suffix in ("mp4", "mkv", "ts", "flv", "avi", "h264")),
        ("b-frames.mp4", {"options": {"bf": "2", "b_strategy": "0"}}),
        ("a.hevc", {"codec": "libx265", "options": H265_OPTIONS | {"crf": "12"}}),
        ("mjpeg.avi", {"codec": "mjpeg", "pix_fmt": "yuvj420p", "options": HIGH_BIT_RATE_OPTIONS}),
    ],
)
def test_reading_continues_after_100_kb_of_zeros(name, arguments, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (80, 96, 160), np.uint8)
    spans = get_packet_spans(path := write_video(tmp_path / name, noise, **arguments))
    start = spans[32][0] + spans[32][1] // 2
    last_index = max(index for index, span in enumerate(spans) if span[0] < start + 100_000)
    with VideoReader(zero_bytes(path, start, 100_000)) as video:
        frames, (gap,) = list(video), video.gaps
    assert gap.start == pytest.approx(32 / 25, abs=0.13)
    assert last_index / 25 - 0.05 <= gap.end <= (last_index + 12) / 25
    # A raw stream has no timestamps, so the length of its gap is an estimate.
    tolerance = 0.1 if path.suffix in (".h264", ".hevc") else 0.002
    assert frames[-1].time == pytest.approx(79 / 25, abs=tolerance)
    assert not frames[-1].damaged and len(frames) >= 80 - (last_index - 32) - 11


def test_padding_between_frames_is_not_damage(tmp_path):
    path = write_video(tmp_path / "padded.h264")
    data, spans = path.read_bytes(), get_packet_spans(path)
    path.write_bytes(b"".join(data[start : start + size] + bytes(4096) for start, size in spans))
    with VideoReader(path) as video:
        assert [frame.time for frame in video][-1] == 1.96
        assert not video.gaps


@pytest.mark.parametrize(
    "name", ["b-frames.mp4", "alaw.avi", "intra-refresh.ts", "xvid.avi", "raw.h265"]
)
def test_fuzzed_files_are_read_or_rejected(name, tmp_path):
    READABLE_CASES[name].write(path := tmp_path / name)
    valid_data, rng, readable_count = path.read_bytes(), random.Random(0), 0
    for _ in range(12):
        data = bytearray(valid_data)
        for _ in range(rng.choice((1, 5, 40))):
            position = rng.choice((rng.randrange(600), -rng.randrange(9, 900), len(data) // 2))
            data[position : position + 2] = rng.randbytes(2)
        path.write_bytes(data)
        try:
            with VideoReader(path) as video:
                times = [frame.time for frame in video if frame.picture.gray((16, 16)).size]
        except FgbrError as error:
            assert error.path == path
        else:
            readable_count += 1
            assert (np.diff(times) > 0).all()
    assert readable_count
