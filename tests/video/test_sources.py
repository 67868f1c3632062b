import numpy as np
import pytest
from videos import SIZE, create_moving_square

from fgbr_cli import FgbrError, VideoReader
from fgbr_cli.structures import Frame
from fgbr_cli.video.sources import open_source, sample_frames

IMAGE = np.zeros((4, 6, 3), np.uint8)


def read_frames(video, fps=None):
    with open_source(video, fps) as source:
        return source.source.size, list(source)


@pytest.mark.parametrize("wrap", [list, iter, np.stack])
def test_arrays_are_timed_by_fps(wrap):
    images = create_moving_square(3)
    size, frames = read_frames(wrap(images), fps=10)
    assert size == SIZE
    assert [(frame.number, frame.time) for frame in frames] == [(1, 0), (2, 0.1), (3, 0.2)]
    np.testing.assert_array_equal([frame.picture.rgb() for frame in frames], images)


def test_pairs_keep_their_times_and_may_reuse_a_buffer():
    def generate_pairs():
        image = IMAGE.copy()
        for value in (3, 7):
            image[:] = value
            yield value / 2, image[..., ::-1]

    _, frames = read_frames(generate_pairs())
    assert [(frame.time, frame.picture.rgb().max()) for frame in frames] == [(1.5, 3), (3.5, 7)]


def test_a_path_is_opened_and_a_reader_is_passed_through(clip):
    assert len(read_frames(str(clip))[1]) == 50
    with VideoReader(clip) as reader, open_source(reader) as source:
        assert source is reader


@pytest.mark.parametrize(
    ("video", "fps", "message"),
    [
        ([IMAGE], None, "pass fps"),
        ([IMAGE], 0, "above 0"),
        ([], 5, "empty"),
        (IMAGE, 5, "one image"),
        (7, 5, "not int"),
        ([IMAGE / 255], 5, "frame 1 is float64"),
        ([IMAGE.transpose(2, 0, 1)], 5, r"shape \(3, 4, 6\)"),
        ([IMAGE, None], 5, "frame 2 is a NoneType"),
        ([IMAGE, IMAGE[:2]], 5, "frame 2 is 6x2"),
        ([(1, IMAGE), (1, IMAGE)], None, "not after 1"),
        ([(IMAGE, 0)], None, "finite time"),
        ([(0, IMAGE), IMAGE], None, "frame 2 is not a"),
    ],
)
def test_invalid_frames_are_rejected(video, fps, message):
    with pytest.raises(FgbrError, match=message):
        read_frames(video, fps)


def test_samples_are_evenly_spaced_and_undamaged():
    frames = [Frame(index + 1, index / 25, None, damaged=index in (10, 11)) for index in range(99)]
    assert [frame.number for frame in sample_frames(frames, 2, 5)] == [1, 13, 21, 31, 41]
    assert sample_frames(frames[10:12], 2, 5) == [frames[10]]
