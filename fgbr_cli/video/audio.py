"""Copying a recording's audio into an MP4 file made from its frames."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.audio.stream import AudioStream
from av.container import OutputContainer

from fgbr_cli.settings.video import READING, ReadingSettings
from fgbr_cli.video.container import open_container

_AAC_SAMPLE_RATES = (8000, 11025, 12000, 16000, 22050, 24000, 32000, 44100, 48000)


class AudioCopier:
    """Copies the first audio stream of `path`, if any, transcoding it unless it is AAC."""

    def __init__(
        self, path: Path, output: OutputContainer, settings: ReadingSettings = READING
    ) -> None:
        self._input, self._output, self._settings = open_container(path), output, settings
        decodable_streams = (
            stream
            for stream in self._input.streams.audio
            if stream.codec_context and stream.codec_context.sample_rate
        )
        self._input_stream = next(decodable_streams, None)
        self._next_packet: tuple[float, av.Packet[Any]] | None = None
        self._packets: Iterator[tuple[float, av.Packet[Any]]] = iter(())
        self._last_dts = -(2**62)
        # In other formats the clock may be reset, which only reading from the start detects.
        is_seekable = self._input.format.name.split(",")[0] in ("mov", "matroska")
        self._should_seek = self._input_stream is not None and is_seekable
        if self._input_stream is None:
            self._input.close()
            return
        self._packets = self._read_packets(self._input_stream)
        codec = self._input_stream.codec_context
        self._is_aac = codec.name == "aac"
        if self._is_aac:
            self._output_stream = output.add_stream_from_template(self._input_stream)
        else:
            rate = min(_AAC_SAMPLE_RATES, key=lambda rate: abs(rate - codec.sample_rate))
            layout = "mono" if codec.channels == 1 else "stereo"
            self._output_stream = output.add_stream("aac", rate=rate, layout=layout)

    def copy_range(self, start: float, end: float) -> None:
        """Write the audio up to `end`, with `start` at 0. Both are seconds on the file's clock."""
        if self._should_seek and start > 0:
            with suppress(av.FFmpegError):
                self._input.seek(int(start * av.time_base))
        self._should_seek = False
        while (timed := self._next_packet or next(self._packets, None)) and timed[0] < end:
            self._next_packet = None
            time, packet = timed
            if time >= start:
                packet.pts = packet.dts = round((time - start) / packet.time_base)
                self._mux([packet] if self._is_aac else self._transcode(packet))
        self._next_packet = timed

    def flush(self) -> None:
        if self._input_stream is not None and not self._is_aac:
            self._mux(self._output_stream.encode(None))

    def close(self) -> None:
        self._input.close()

    def _read_packets(self, stream: AudioStream) -> Iterator[tuple[float, "av.Packet[Any]"]]:
        """Yield (time, packet) on a clock that continues across resets, as the video's does."""
        expected_time, offset = None, 0.0
        max_backward_step = self._settings.clock_reset_seconds
        with suppress(av.FFmpegError, IndexError):  # the video reader reports a damaged file
            for packet in self._input.demux(stream):
                if packet.pts is None or not packet.size:
                    continue
                time = float(packet.pts * packet.time_base) + offset
                if expected_time is not None and time < expected_time - max_backward_step:
                    offset, time = offset + expected_time - time, expected_time
                expected_time = time + float((packet.duration or 0) * packet.time_base)
                yield time, packet

    def _transcode(self, packet: "av.Packet[Any]") -> list["av.Packet[Any]"]:
        packets = []
        # Damaged audio, or a change of its format (ValueError), must not abort the video.
        with suppress(av.FFmpegError, ValueError):
            for frame in packet.decode():
                frame.pts = round((frame.pts or 0) * packet.time_base * frame.sample_rate)
                frame.time_base = Fraction(1, frame.sample_rate)
                packets += self._output_stream.encode(frame)
        return packets

    def _mux(self, packets: list["av.Packet[Any]"]) -> None:
        for packet in packets:
            if packet.dts is not None and packet.dts > self._last_dts:
                self._last_dts, packet.stream = packet.dts, self._output_stream
                self._output.mux(packet)
