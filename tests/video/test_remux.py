import av
import numpy as np
import pytest
from unusual_videos import INTRA_REFRESH_OPTIONS
from videos import get_packet_spans, read_video, write_video, zero_bytes

from fgbr_cli import VideoReader
from fgbr_cli.video.remux import RemuxSegment, remux_segments


def remux_frame_ranges(path, ranges, **arguments):
    """Return the frames stored in each copy, hidden or not, by (first, last) frame index."""
    targets = {(first, last): path.with_name(f"{first}-{last}.mp4") for first, last in ranges}
    segments = [RemuxSegment(a / 25, b / 25 + 0.001, target) for (a, b), target in targets.items()]
    with VideoReader(path, **arguments) as reader:
        written_paths = remux_segments(reader, segments)
    assert written_paths == set(path.parent.glob("*-*.mp4"))
    images_by_range = {}
    for frame_range, target in targets.items():
        if target in written_paths:
            with av.open(target, options={"ignore_editlist": "1"}) as container:
                frames = container.decode(video=0)
                images_by_range[frame_range] = [frame.to_ndarray() for frame in frames]
    return images_by_range


@pytest.mark.parametrize(
    ("name", "options", "expected_ranges"),
    [
        ("a.mp4", {}, {(0, 6), (10, 14), (10, 16), (10, 49), (20, 23)}),
        ("a.ts", {}, {(0, 6), (10, 14), (10, 16), (10, 49), (20, 23)}),
        ("a.mkv", {"bf": "2", "b_strategy": "0"}, {(0, 6), (10, 16), (10, 49), (20, 23)}),
        ("a.mp4", INTRA_REFRESH_OPTIONS, {(0, 6)}),
    ],
)
def test_a_copy_stores_exactly_its_frames(name, options, expected_ranges, tmp_path):
    path = write_video(tmp_path / name, options=options)
    source_images = [image for _, image in read_video(path, "yuv420p")]
    ranges = [(0, 6), (3, 16), (9, 16), (10, 14), (10, 16), (10, 49), (11, 16), (20, 23)]
    images_by_range = remux_frame_ranges(path, ranges)
    assert set(images_by_range) == expected_ranges
    for (first, last), images in images_by_range.items():
        np.testing.assert_array_equal(images, source_images[first : last + 1])


def test_damaged_or_rotated_video_is_not_copied(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (40, 96, 160), np.uint8)
    path = write_video(tmp_path / "a.mp4", noise)
    zero_bytes(path, get_packet_spans(path)[25][0] + 100, 3000)
    assert not remux_frame_ranges(path, [(0, 5)], rotate=180)
    assert set(remux_frame_ranges(path, [(20, 28), (30, 35)])) == {(30, 35)}
