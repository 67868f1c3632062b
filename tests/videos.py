"""Small synthetic recordings for tests, made with PyAV."""

from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import cache
from itertools import islice
from pathlib import Path

import av
import cv2
import numpy as np

SAMPLE = Path(__file__).parents[1] / "samples" / "campus.mp4"
SIZE = (160, 96)
# Like a camera: a keyframe every ten frames and no B-frames.
CAMERA_OPTIONS = {"preset": "ultrafast", "crf": "16", "g": "10", "bf": "0", "sc_threshold": "0"}
B_FRAME_OPTIONS = {"crf": "16", "g": "30", "bf": "3", "x264-params": "b-adapt=0:scenecut=0"}


def create_background(size=SIZE, seed=0):
    """A smooth, textured RGB scene in mid tones."""
    coarse = np.random.default_rng(seed).integers(60, 160, (size[1] // 8 + 2, size[0] // 8 + 2, 3))
    return cv2.resize(coarse.astype(np.uint8), size, interpolation=cv2.INTER_CUBIC)


@cache
def read_sample_frames():
    """The first four seconds of the sample, at 10 fps and half size, for the real networks."""
    with av.open(SAMPLE) as container:
        frames = islice(container.decode(video=0), 40)
        return [f.to_ndarray(format="rgb24", width=384, height=288, threads=1) for f in frames]


def get_square_box(index, size=SIZE, side=16, speed=2):
    """Where `create_moving_square` puts the square in the frame with this 0-based index."""
    left, top = 4 + index * speed % (size[0] - side - 4), size[1] // 4
    return left, top, left + side, top + side


def create_moving_square(count=50, size=SIZE, side=16, speed=2, seed=0):
    """RGB frames of a white square crossing a static background, above the middle."""
    scene = create_background(size, seed)
    frames = [scene.copy() for _ in range(count)]
    for index, frame in enumerate(frames):
        left, top, right, bottom = get_square_box(index, size, side, speed)
        frame[top:bottom, left:right] = 255
    return frames


def write_video(
    path: Path,
    images: Iterable[np.ndarray] | None = None,
    *,
    fps=25,
    times: Sequence[float] | None = None,
    codec="libx264",
    options: dict[str, str] | None = None,
    pix_fmt="yuv420p",
    format: str | None = None,
    muxer: dict[str, str] | None = None,
    tags: dict[str, str] | None = None,
    audio: str | None = None,
    aspect: Fraction | None = None,
    rotation=0,
    color_options: dict | None = None,
) -> Path:
    """Encode RGB or grey `images` (by default a moving square), at `times` or else at `fps`.

    `audio` names a codec for a tone in stream 0. `color_options` goes to `VideoFrame.reformat`.
    """
    images = create_moving_square() if images is None else list(images)
    clock = 1 / Fraction(fps).limit_denominator(1001) if times is None else Fraction(1, 1000)
    with av.open(f"file:{path}", "w", format=format, container_options=muxer or {}) as container:
        container.metadata.update(tags or {})
        audio_stream = container.add_stream(audio, rate=8000, layout="mono") if audio else None
        stream = container.add_stream(codec, rate=Fraction(fps).limit_denominator(1001))
        encoder = stream.codec_context
        encoder.options = {**(CAMERA_OPTIONS if codec == "libx264" else {}), **(options or {})}
        encoder.height, encoder.width = images[0].shape[:2]
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = pix_fmt, clock, 1
        if aspect:
            encoder.sample_aspect_ratio = aspect
        if rotation:
            stream.set_display_rotation(rotation)
        for index, image in enumerate(images):
            layout = "rgb24" if image.ndim == 3 else "gray"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), layout)
            frame = frame.reformat(
                format=pix_fmt, threads=1, **(color_options or _get_default_color_options(pix_fmt))
            )
            if index == 0 and color_options:
                encoder.colorspace, encoder.color_range = frame.colorspace, frame.color_range
            frame.pts = index if times is None else round(times[index] * 1000)
            frame.time_base = clock
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if audio_stream:
            container.mux(
                audio_stream.encode(_create_tone(len(images) / fps if times is None else times[-1]))
            )
            container.mux(audio_stream.encode(None))
    return path


def write_images(directory: Path, images: Iterable[np.ndarray], name="{}.png") -> Path:
    """Save RGB images, numbered from 1."""
    directory.mkdir(parents=True, exist_ok=True)
    for number, image in enumerate(images, 1):
        cv2.imwrite(str(directory / name.format(number)), image[..., ::-1])
    return directory


def read_video(path: Path, layout="rgb24"):
    """(time, pixels) of every frame, by plain PyAV: an oracle that shares no code with fgbr."""
    with av.open(f"file:{path}") as container:
        return [(f.time, f.to_ndarray(format=layout, threads=1)) for f in container.decode(video=0)]


def get_packet_spans(path: Path):
    """(position, size) in bytes of every video packet."""
    with av.open(f"file:{path}") as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def zero_bytes(path: Path, position: int, count: int) -> Path:
    with path.open("r+b") as file:
        file.seek(position)
        file.write(bytes(count))
    return path


def write_damaged_video(path: Path, images=None) -> Path:
    """An MP4 whose 26th frame is lost, which spoils 1.0 s to 1.2 s."""
    return zero_bytes(write_video(path, images), *get_packet_spans(path)[25])


def _get_default_color_options(pix_fmt):
    if not pix_fmt.startswith("yuv"):
        return {}
    return {"dst_colorspace": "ITU601", "dst_color_range": "JPEG" if "j" in pix_fmt else "MPEG"}


def _create_tone(seconds):
    wave = 8000 * np.sin(np.arange(round(seconds * 8000)) * 2 * np.pi * 440 / 8000)
    frame = av.AudioFrame.from_ndarray(wave.astype(np.int16)[None], "s16", "mono")
    frame.sample_rate, frame.pts, frame.time_base = 8000, 0, Fraction(1, 8000)
    return frame
