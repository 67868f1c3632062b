import av
import cv2
import numpy as np
import pytest
from unusual_videos import READABLE_CASES
from videos import SAMPLE, SIZE, create_moving_square, read_video, write_video

from fgbr_cli import FgbrError, VideoReader
from fgbr_cli.video.writer import VideoWriter


def transcode_video(source, target, **arguments):
    with (
        VideoReader(source, **arguments) as video,
        VideoWriter(target, video.source.size, video, audio=True) as writer,
    ):
        frames = list(video)
        for frame in frames:
            writer.write(frame.picture, frame.time)
    return frames


@pytest.mark.parametrize(
    "name",
    ["variable-rate.mp4", "bt709.mp4", "mjpeg.avi", "odd-size.mp4", "rotated-90.mp4", "unpadded"],
)
def test_output_is_browser_compatible_with_the_same_times_and_colors(name, tmp_path):
    READABLE_CASES[name].write(tmp_path / name)
    frames = transcode_video(tmp_path / name, out := tmp_path / "out.mp4")
    written = read_video(out)
    assert [time for time, _ in written] == pytest.approx([f.time for f in frames], abs=1e-4)
    image = written[0][1]
    assert cv2.absdiff(image, frames[0].picture.rgb(image.shape[1::-1])).mean() < 4.5
    with av.open(out) as container:
        codec = container.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, codec.profile) == ("h264", "yuv420p", "High")
    assert out.read_bytes().index(b"moov") < out.read_bytes().index(b"mdat")


@pytest.mark.parametrize(("name", "codec"), [("a.mov", "pcm_alaw"), ("a.mp4", "aac")])
def test_audio_is_copied_and_trimmed_with_the_video(name, codec, tmp_path):
    transcode_video(
        write_video(tmp_path / name, audio=codec), tmp_path / "out.mp4", start=0.6, end=1.6
    )
    with av.open(tmp_path / "out.mp4") as container:
        assert container.streams.audio[0].codec_context.name == "aac"
        frames = list(container.decode(audio=0))
    wave = np.hstack([frame.to_ndarray()[0] for frame in frames])
    assert frames[0].time == pytest.approx(0, abs=0.15)
    assert len(wave) / 8000 == pytest.approx(1, abs=0.3)
    assert np.abs(np.fft.rfft(wave)).argmax() * 8000 / len(wave) == pytest.approx(440, abs=5)


@pytest.mark.slow
def test_output_is_near_the_size_of_its_source(tmp_path):
    frames = transcode_video(SAMPLE, tmp_path / "out.mp4", end=3)
    with av.open(SAMPLE) as container:
        sizes = [packet.size for packet in container.demux(video=0)]
    assert (tmp_path / "out.mp4").stat().st_size < 1.5 * sum(sizes[: len(frames)])


@pytest.mark.parametrize("size", [SIZE, (161, 97)])
def test_masks_round_trip_exactly(size, tmp_path):
    masks = np.random.default_rng(0).integers(0, 2, (5, size[1], size[0]), np.uint8) * 255
    with VideoWriter(tmp_path / "a.mkv", size, lossless=True) as writer:
        for index, mask in enumerate(masks):
            writer.write(mask, index / 25)
    assert np.array_equal([mask for _, mask in read_video(tmp_path / "a.mkv", "gray")], masks)


def test_an_array_may_be_reused_after_it_is_written(tmp_path):
    image = create_moving_square(1)[0]
    with VideoWriter(tmp_path / "a.mp4", SIZE) as writer:
        for index in range(20):
            image[:] = 10 * index
            writer.write(image, index / 25)
    means = [image.mean() for _, image in read_video(tmp_path / "a.mp4")]
    assert means == pytest.approx(range(0, 200, 10), abs=3)


def test_an_overlong_pause_is_shortened(tmp_path):
    times = [0, 0.04, 40_000, 40_000.04]
    transcode_video(
        write_video(tmp_path / "a.mkv", create_moving_square(4), times=times), tmp_path / "out.mp4"
    )
    written = [time for time, _ in read_video(tmp_path / "out.mp4")]
    assert written == pytest.approx([0, 0.04, 3600.04, 3600.08], abs=1e-3)


def test_a_size_that_h264_cannot_hold_is_an_error(tmp_path):
    with pytest.raises(FgbrError, match="20000x2"), VideoWriter(tmp_path / "a", (20000, 2)) as out:
        out.write(np.zeros((2, 20000), np.uint8), 0)


def test_no_frames_is_an_error(tmp_path):
    with pytest.raises(FgbrError, match="no frames"), VideoWriter(tmp_path / "a.mp4", SIZE):
        pass
