"""Unusual files that real recorders write, and the expected result of reading each."""

from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from videos import (
    SIZE,
    create_moving_square,
    get_packet_spans,
    write_images,
    write_video,
    zero_bytes,
)

H265_OPTIONS = {
    "preset": "ultrafast",
    "x265-params": "log-level=none:keyint=10:bframes=0:open-gop=0:pools=none:frame-threads=1",
}
INTRA_REFRESH_OPTIONS = {"x264-params": "intra-refresh=1:keyint=10"}
_B_FRAME_OPTIONS = {"bf": "2", "b_strategy": "0"}
HIGH_BIT_RATE_OPTIONS = {"b": "2M", "g": "10"}


@dataclass(frozen=True)
class VideoCase:
    """Read correctly, each case is `create_moving_square()` resized to `size`."""

    write: Callable[[Path], object]
    frame_count: int | range = 50
    last_time: float = 1.96  # exact only if `frame_count` is
    size: tuple[int, int] = SIZE
    first_index: int = 0  # the index of the first decodable frame
    gap_time: float | None = None  # a time that must lie in a listed gap


def create_writer(**arguments):
    return lambda path: write_video(path, **arguments)


def create_h265_writer(**arguments):
    return create_writer(codec="libx265", options=H265_OPTIONS, **arguments)


def create_resized_writer(size, **arguments):
    return lambda path: write_video(
        path, [cv2.resize(f, size) for f in create_moving_square()], **arguments
    )


def create_rotated_writer(degrees):
    stored = [np.rot90(frame, -degrees // 90) for frame in create_moving_square()]
    return lambda path: write_video(path, stored, rotation=degrees)


def create_edited_writer(write, edit):
    """`edit` takes the bytes and the (position, size) of each packet."""

    def write_edited(path):
        write(path)
        path.write_bytes(edit(path.read_bytes(), get_packet_spans(path)))

    return write_edited


def create_truncated_writer(**arguments):
    return create_edited_writer(
        create_writer(**arguments), lambda data, spans: data[: spans[30][0] + spans[30][1] // 2]
    )


def create_zeroed_writer(index, start_fraction, fraction, **arguments):
    def write(path):
        position, size = get_packet_spans(write_video(path, **arguments))[index]
        zero_bytes(path, position + int(size * start_fraction), int(size * fraction))

    return write


def create_remuxed_writer(shift=0.0, prepare=lambda container: None, muxer=None):
    """`prepare` adds streams before the video, and returns their packets."""

    def write(path):
        plain = write_video(path.with_name("plain.mp4"))
        with av.open(plain) as source, av.open(path, "w", options=muxer or {}) as target:
            other_packets = prepare(target) or []
            stream = target.add_stream_from_template(source.streams.video[0])
            target.mux(list(other_packets))
            for packet in source.demux(video=0):
                if packet.size:
                    packet.pts = packet.dts = packet.pts + round(shift / packet.time_base)
                    packet.stream = stream
                    target.mux(packet)
        plain.unlink()

    return write


def encode_still_image(container, cover=False):
    stream = container.add_stream("mjpeg", 25)
    codec = stream.codec_context
    codec.width, codec.height, codec.pix_fmt = 32, 32, "yuvj420p"
    if cover:
        stream.disposition = av.stream.Disposition.attached_pic
    frame = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
    yield from (*stream.encode(frame), *stream.encode(None))


def create_still_muxer(cover):
    return lambda container: list(encode_still_image(container, cover))


def add_data_streams(container):
    packets = []
    for stream in [container.add_data_stream("bin_data") for _ in range(3)]:
        for index in range(100):
            packet = av.Packet(b"telemetry" * 40)
            packet.stream, packet.time_base = stream, Fraction(1, 50)
            packet.pts = packet.dts = index
            packets.append(packet)
    return packets


def create_concatenated_writer(size):
    """Two transport streams end to end, so that the clock starts again at frame 30."""

    def write(path):
        frames = create_moving_square()
        head = write_video(path, frames[:30]).read_bytes()
        tail = [cv2.resize(frame, size) for frame in frames[30:]]
        write_video(path, tail, muxer={"mpegts_flags": "initial_discontinuity"})
        path.write_bytes(head + path.read_bytes())

    return write


def create_image_writer(name, extra_names=()):
    def write(path):
        write_images(path, create_moving_square(12), name)
        for extra_name in extra_names:
            (path / extra_name).write_bytes(b"\0\5\26\7")

    return write


def create_audio_writer(cover):
    def write(path):
        with av.open(path, "w", "mp4") as container:
            stream = container.add_stream("aac", rate=8000, layout="mono")
            container.mux(list(encode_still_image(container, cover)) if cover else [])
            frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
            frame.sample_rate = 8000
            container.mux([*stream.encode(frame), *stream.encode(None)])

    return write


def create_text_writer(content):
    def write(path):
        write_video(path.with_name("plain.ts"))
        path.write_text(content)

    return write


_TRUNCATED = {"frame_count": range(28, 32), "last_time": 1.18, "gap_time": 1.22}
_MID_GOP = {"frame_count": 40, "last_time": 1.56, "first_index": 10, "gap_time": 0.0}
_IMAGE_DIRECTORY = {"frame_count": 12, "last_time": 0.44}
_NAMES = ("front door (2).mp4", "entrée.mp4", "2026-01-02T10:00:00.mp4", "100%d 50%.mp4")
_VARIABLE_RATE_TIMES = [n / 25 for n in range(25)] + [4 + n / 12.5 for n in range(25)]

READABLE_CASES = {
    **{
        f"plain.{end}": VideoCase(create_writer())
        for end in ("mp4", "mkv", "mov", "ts", "flv", "h264")
    },
    **{
        name: VideoCase(create_writer(format="mp4"))
        for name in (*_NAMES, "-a.mp4", "UP.MP4", "no-suffix")
    },
    "xvid.avi": VideoCase(
        create_writer(codec="mpeg4", options=HIGH_BIT_RATE_OPTIONS | {"bf": "2"})
    ),
    "b-frames.mp4": VideoCase(create_writer(options=_B_FRAME_OPTIONS)),
    "b-frames.avi": VideoCase(create_writer(options=_B_FRAME_OPTIONS)),
    "vp8.webm": VideoCase(
        create_writer(codec="libvpx", options=HIGH_BIT_RATE_OPTIONS | {"deadline": "realtime"})
    ),
    "wmv2.asf": VideoCase(create_writer(codec="wmv2", options=HIGH_BIT_RATE_OPTIONS)),
    "raw.h265": VideoCase(create_h265_writer(format="hevc")),
    "h264.dav": VideoCase(create_writer(format="h264")),
    "h265.dav": VideoCase(create_h265_writer(format="hevc")),
    "10fps.264": VideoCase(create_writer(format="h264", fps=10), last_time=4.9),
    "program-stream.mp4": VideoCase(
        create_edited_writer(
            create_writer(format="vob", options={"crf": "1", "g": "1"}),
            lambda d, _: b"IMKH".ljust(40, b"\0") + d,
        )
    ),
    "mjpeg.avi": VideoCase(
        create_writer(codec="mjpeg", pix_fmt="yuvj422p", options=HIGH_BIT_RATE_OPTIONS)
    ),
    "full-range.mp4": VideoCase(create_writer(pix_fmt="yuvj420p")),
    "bt709.mp4": VideoCase(
        create_writer(color_options={"dst_colorspace": "ITU709", "dst_color_range": "MPEG"})
    ),
    "gray.mkv": VideoCase(create_writer(codec="ffv1", pix_fmt="gray")),
    "10-bit.mp4": VideoCase(create_h265_writer(pix_fmt="yuv420p10le")),
    "interlaced.ts": VideoCase(create_writer(options={"flags": "+ildct+ilme"})),
    "anamorphic.mp4": VideoCase(create_resized_writer((80, 96), aspect=Fraction(2))),
    "anamorphic-container.mkv": VideoCase(
        # Matroska's display width (0x54b0) is changed from 2 to 4 times the stored one.
        create_edited_writer(
            create_resized_writer((40, 96), aspect=Fraction(2)),
            lambda d, _: _double_display_width(d),
        )
    ),
    "odd-size.mp4": VideoCase(create_resized_writer((161, 97), pix_fmt="yuv444p"), size=(161, 97)),
    "odd-size.avi": VideoCase(
        create_resized_writer((161, 97), codec="mpeg4", options=HIGH_BIT_RATE_OPTIONS),
        size=(161, 97),
    ),
    **{
        f"rotated-{degrees}.mp4": VideoCase(create_rotated_writer(degrees))
        for degrees in (90, 180, 270)
    },
    "intra-refresh.mp4": VideoCase(create_writer(options=INTRA_REFRESH_OPTIONS)),
    "intra-refresh.ts": VideoCase(create_writer(options=INTRA_REFRESH_OPTIONS)),
    "intra-refresh.h264": VideoCase(create_writer(options=INTRA_REFRESH_OPTIONS)),
    "blank-matrix.mp4": VideoCase(
        create_edited_writer(create_writer(), lambda d, _: _zero_display_matrix(d))
    ),
    "variable-rate.mp4": VideoCase(create_writer(times=_VARIABLE_RATE_TIMES), last_time=5.92),
    "late-start.mkv": VideoCase(create_remuxed_writer(3600)),
    "clock-wrap.ts": VideoCase(create_remuxed_writer(2**33 / 90_000 - 1)),
    "clock-reset.ts": VideoCase(create_concatenated_writer(SIZE)),
    "size-change.ts": VideoCase(create_concatenated_writer((80, 48))),
    "edit-list.mp4": VideoCase(
        create_remuxed_writer(-0.2), frame_count=45, last_time=1.76, first_index=5
    ),
    "one-frame.mp4": VideoCase(
        create_writer(images=create_moving_square(1)), frame_count=1, last_time=0
    ),
    "alaw.avi": VideoCase(create_writer(audio="pcm_alaw")),
    "mulaw.mov": VideoCase(create_writer(audio="pcm_mulaw")),
    "audio-first.mp4": VideoCase(create_writer(audio="aac")),
    "latin-1-tag.mkv": VideoCase(
        create_edited_writer(
            create_writer(tags={"title": "Entr_e"}), lambda d, _: d.replace(b"Entr_e", b"Entr\xe9e")
        )
    ),
    "still-first.mkv": VideoCase(create_remuxed_writer(prepare=create_still_muxer(cover=False))),
    "cover-art.mp4": VideoCase(create_remuxed_writer(prepare=create_still_muxer(cover=True))),
    "data-streams.ts": VideoCase(create_remuxed_writer(prepare=add_data_streams)),
    "unpadded": VideoCase(create_image_writer("{}.jpg"), **_IMAGE_DIRECTORY),
    "upper-case": VideoCase(create_image_writer("IMG_{:04}.JPG"), **_IMAGE_DIRECTORY),
    "cluttered": VideoCase(
        create_image_writer("{}.png", ("Thumbs.db", ".DS_Store", "._1.png")), **_IMAGE_DIRECTORY
    ),
    "mid-gop.ts": VideoCase(
        create_edited_writer(create_writer(), lambda d, position: d[:564] + d[position[5][0] :]),
        **_MID_GOP,
    ),
    "mid-gop.h264": VideoCase(
        create_edited_writer(create_writer(), lambda d, position: d[position[5][0] :]), **_MID_GOP
    ),
    "truncated.ts": VideoCase(create_truncated_writer(), **_TRUNCATED),
    "truncated.mkv": VideoCase(create_truncated_writer(), **_TRUNCATED),
    "truncated.avi": VideoCase(create_truncated_writer(), **_TRUNCATED),
    "truncated.mp4": VideoCase(
        create_truncated_writer(muxer={"movflags": "faststart"}), **_TRUNCATED
    ),
    "truncated-fragmented.mp4": VideoCase(
        create_truncated_writer(muxer={"movflags": "frag_keyframe+empty_moov"}), **_TRUNCATED
    ),
    "truncated-b-frames.mp4": VideoCase(
        create_truncated_writer(muxer={"movflags": "faststart"}, options=_B_FRAME_OPTIONS),
        **_TRUNCATED,
    ),
    "bad-packet.mp4": VideoCase(
        create_zeroed_writer(25, 0, 1), frame_count=range(45, 50), gap_time=1.1
    ),
    "bad-bytes.mp4": VideoCase(
        create_zeroed_writer(20, 0.5, 0.25), frame_count=range(40, 51), gap_time=1.0
    ),
    "bad-bytes.ts": VideoCase(
        create_zeroed_writer(20, 0.5, 0.25), frame_count=range(40, 51), gap_time=1.0
    ),
}

# The writer of each input, and a substring of the expected message.
REJECTED_CASES = {
    "no-index.mp4": (create_truncated_writer(), "index"),
    "empty.mp4": (Path.touch, "empty"),
    "audio.mp4": (create_audio_writer(cover=False), "no video"),
    "audio-with-cover.m4a": (create_audio_writer(cover=True), "no video"),
    "page.mp4": (create_text_writer("<html>Please sign in.</html>"), "not a video"),
    "notes.txt": (create_text_writer("camera 1: motion\n" * 400), "not a video"),
    "concat.mp4": (create_text_writer("ffconcat version 1.0\nfile plain.ts\n"), "playlists"),
    "list.m3u8": (
        create_text_writer(
            "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nplain.ts\n#EXT-X-ENDLIST\n"
        ),
        "playlists",
    ),
    "empty-directory": (Path.mkdir, "no images"),
    "missing.mp4": (lambda path: None, "No such file"),
}


def _double_display_width(data):
    assert data.count(b"\x54\xb0\x81") == 1
    position = data.index(b"\x54\xb0\x81") + 3
    return data[:position] + bytes([2 * data[position]]) + data[position + 1 :]


def _zero_display_matrix(data):
    position = data.index(b"tkhd") + 44
    return data[:position] + bytes(36) + data[position + 36 :]
