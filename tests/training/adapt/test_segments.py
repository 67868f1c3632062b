import numpy as np

from fgbr_cli.settings.adapt import SurveySettings
from fgbr_cli.training.adapt.segments import CameraRecordings


def test_recordings_are_sorted_by_time_and_surveyed_across_the_day(clip, tmp_path):
    paths = [tmp_path / f"gate_20260309_{hour:02}0000.mp4" for hour in range(24)]
    for path in paths:
        path.write_bytes(b"broken" if path is paths[5] else clip.read_bytes())
    recordings = CameraRecordings(paths[::-1], SurveySettings())
    assert [segment.path for segment in recordings.segments] == paths[:5] + paths[6:]
    assert len(recordings.read_errors) == 1
    hours = [paths.index(segment.path) for segment in recordings.interleave_segments()]
    assert sorted(hours) == [*range(5), *range(6, 24)]
    assert np.diff(sorted(hours[:8])).max() <= 6


def test_a_segment_is_read_with_its_rotation(clip):
    [segment] = CameraRecordings([clip], SurveySettings(), rotate=90).segments
    with segment.open_video() as video:
        assert video.source.size == segment.size == (96, 160)
