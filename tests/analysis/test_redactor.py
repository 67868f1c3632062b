"""Redaction through the commands, on a textured square that moves over a smooth background."""

import av
import cv2
import numpy as np
import pytest
from tracks import SyntheticObject, write_detections
from videos import create_background, read_video, write_video

from fgbr_cli import VideoReader
from fgbr_cli.analysis.redaction import Redactor
from fgbr_cli.settings.detection import DetectionSettings
from fgbr_cli.settings.rendering import RedactionSettings
from fgbr_cli.structures import Detections, FrameResult

pytestmark = pytest.mark.slow

SIZE, FPS, FRAME_COUNT, SIDE = (192, 96), 5, 15, 24
BACKGROUND = cv2.GaussianBlur(create_background(SIZE), (0, 0), 8)
CHECKERS = (np.indices((SIDE, SIDE)) // 3).sum(0)[..., None] % 2 * 255
STATIONARY_REGION = np.s_[66:90, 160:184]


def get_moving_region(index):
    return np.s_[20 : 20 + SIDE, 10 * index : 10 * index + SIDE]


class StationaryOnlyPipeline:
    """Sees the stationary square weakly, and misses the moving one, which foreground must find."""

    def detect(self, video, pictures):
        detections = Detections.create([(160, 66, 184, 90)], 0.12)
        return (FrameResult(frame.number, frame.time, detections, frame) for frame in video)


@pytest.fixture(autouse=True)
def replace_pipeline(monkeypatch, tmp_path):
    monkeypatch.setattr(Redactor, "_pipeline", StationaryOnlyPipeline())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """a.mp4 with audio and a title, and a.json with the moving square as track 1."""
    directory, images = tmp_path_factory.mktemp("redaction"), []
    for index in range(FRAME_COUNT):
        images.append(image := BACKGROUND.copy())
        image[get_moving_region(index)] = image[STATIONARY_REGION] = CHECKERS
    silent_path = write_video(directory / "silent.mp4", images, fps=FPS)
    with av.open(silent_path) as source, av.open(directory / "a.mp4", "w") as target:
        target.metadata["title"] = "secret title"
        video = target.add_stream_from_template(source.streams.video[0])
        audio = target.add_stream("aac", 8000, layout="mono")
        for packet in filter(lambda each: each.size, source.demux()):
            packet.stream = video
            target.mux(packet)
        samples = av.AudioFrame.from_ndarray(np.ones((1, 24000), np.float32), "fltp", "mono")
        samples.sample_rate, samples.pts = 8000, 0
        target.mux(audio.encode(samples) + audio.encode(None))
    square = SyntheticObject([(0, 12, 44), (2.8, 152, 44)], size=(SIDE, SIDE))
    write_detections(directory / "a.json", [square], 3, fps=FPS, size=SIZE)
    return directory


@pytest.fixture
def render_video(fgbr, directory, tmp_path):
    def run_render(*arguments):
        inputs = directory / "a.mp4", "--detections", directory / "a.json"
        output = tmp_path / "out.mp4"
        result = fgbr("render", *inputs, "--no-boxes", "-o", output, "--force", *arguments)
        assert result.exit_code == 0, result.stderr
        return output

    return run_render


def measure_detail(image):
    """Over 100 for the checkers."""
    pixels = image.astype(int)
    return np.abs(pixels[:, 3:] - pixels[:, :-3]).mean()


def has_audio(path):
    with av.open(path) as container:
        return bool(container.streams.audio)


@pytest.mark.parametrize("mode", ["blur", "remove"])
def test_every_frame_is_redacted_whatever_the_filters(render_video, mode):
    output = render_video("--redact", mode, "--conf", 0.99, "--classes", "bus")
    frames = read_video(output)
    assert len(frames) == FRAME_COUNT
    for index, (_, image) in enumerate(frames):
        assert measure_detail(image[get_moving_region(index)]) < 20
        assert measure_detail(image[STATIONARY_REGION]) < 20
        assert cv2.absdiff(image[70:, :100], BACKGROUND[70:, :100]).mean() < 5
        assert mode == "blur" or cv2.absdiff(image, BACKGROUND).max() < 60
    assert not has_audio(output) and b"secret title" not in output.read_bytes()


@pytest.mark.parametrize("mode", ["blur", "remove"])
def test_a_kept_track_and_the_audio_can_stay(render_video, mode):
    output = render_video("--redact", mode, "--keep-track", 1, "--audio")
    for index, (_, image) in enumerate(read_video(output)):
        assert measure_detail(image[get_moving_region(index)]) > 100
        assert measure_detail(image[STATIONARY_REGION]) < 20
    assert has_audio(output)


def test_no_panel_shows_the_original(render_video):
    for _, image in read_video(render_video("--redact", "blur", "--panels")):
        for panel in (panel for row in np.vsplit(image, 2) for panel in np.hsplit(row, 2)):
            assert measure_detail(panel[STATIONARY_REGION]) < 20


def test_a_scene_preview_is_redacted(fgbr, directory, tmp_path):
    fgbr("render", directory / "a.mp4", "--redact", "blur", "-o", tmp_path / "a.png")
    assert measure_detail(cv2.imread(str(tmp_path / "a.png"))[STATIONARY_REGION]) < 20


@pytest.mark.parametrize("command", ["search", "events"])
def test_clips_and_thumbnails_are_redacted(fgbr, directory, tmp_path, command):
    clips = tmp_path / "clips"
    result = fgbr(command, directory / "a.json", "--redact", "remove", "--clips", clips)
    assert result.exit_code == 0, result.stderr
    [clip], [thumbnail] = clips.glob("*.mp4"), clips.glob("*.jpg")
    frames = read_video(clip)
    assert len(frames) == FRAME_COUNT and not has_audio(clip)
    assert max(cv2.absdiff(image, BACKGROUND).max() for _, image in frames) < 60
    assert (cv2.imread(str(thumbnail)).max(-1) < 25).sum() == 0  # the checkers are half black


def test_a_short_segment_hides_an_object_that_is_detected_only_outside_it(directory, monkeypatch):
    def detect(video, pictures):
        for frame in video:
            boxes = [(160, 66, 184, 90)] * (frame.time > 2.5)
            yield FrameResult(frame.number, frame.time, Detections.create(boxes, 0.06), frame)

    monkeypatch.setattr(Redactor._pipeline, "detect", detect)
    with VideoReader(directory / "a.mp4") as reader:
        regions = Redactor(RedactionSettings(), DetectionSettings()).find_regions(reader, 0, 0.2)
    mask = regions.compute_mask(0)
    assert mask[STATIONARY_REGION].all() and not mask.all()


def test_keep_track_requires_redaction(fgbr, directory):
    result = fgbr("render", directory / "a.mp4", "--keep-track", 1, "-o", "b.mp4")
    assert result.exit_code == 2 and "--redact" in result.stderr
