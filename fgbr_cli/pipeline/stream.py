"""Drives one stream processor: it buffers the first frames and runs the inference requests."""

import math
from collections.abc import Callable
from concurrent.futures import Future

from fgbr_cli.pipeline.inference import InferenceQueue, InferenceRequest, InferenceResult
from fgbr_cli.pipeline.orientation import OrientationCheck
from fgbr_cli.pipeline.processor import StreamOutput, StreamProcessor
from fgbr_cli.settings.detection import PipelineSettings
from fgbr_cli.structures import Frame, FrameResult, Size


class Stream:
    """One camera's frames through a `Pipeline`. Make it with `Pipeline.open_stream`.

    One thread uses a stream, and any number of streams may share a pipeline at once.
    """

    def __init__(
        self,
        create_processor: Callable[[list[Frame]], StreamProcessor],
        queue: InferenceQueue,
        orientation_check: OrientationCheck,
        size: Size,
        needs_background: bool,
        settings: PipelineSettings,
    ) -> None:
        self._create_processor, self._queue = create_processor, queue
        self._orientation_check = orientation_check
        self._buffer: list[Frame] = []  # until there are enough for the first background
        self._buffer_seconds = settings.background.start_seconds if needs_background else 0
        self._max_buffer_length = settings.scheduling.max_buffer_pixels // math.prod(size)
        self._processor: StreamProcessor | None = None
        self._futures: dict[InferenceRequest, Future[InferenceResult]] = {}

    def submit(self, frame: Frame) -> list[FrameResult]:
        """Take the next frame, and return the results of the earlier frames that are finished."""
        if self._processor:
            return self._run_requests(self._processor, self._processor.submit_frame(frame))
        self._buffer.append(frame)
        is_full = len(self._buffer) >= self._max_buffer_length
        is_sufficient = frame.time - self._buffer[0].time >= self._buffer_seconds
        return self._start_processor() if is_full or is_sufficient else []

    def flush(self) -> list[FrameResult]:
        """End the stream, and return the results of all remaining frames."""
        results = self._start_processor() if self._buffer else []
        if self._processor:
            results += self._run_requests(self._processor, self._processor.flush())
        return results

    def _start_processor(self) -> list[FrameResult]:
        self._processor, results = self._create_processor(self._buffer), []
        self._buffer.reverse()
        while self._buffer:
            results += self.submit(self._buffer.pop())
        return results

    def _run_requests(self, processor: StreamProcessor, output: StreamOutput) -> list[FrameResult]:
        results = []
        while True:
            results += output.results
            awaited = processor.awaited_request
            for request in output.requests:
                self._futures[request] = self._queue.submit(request, urgent=request is awaited)
            if awaited is None:
                return results
            result = self._queue.wait_for_result(self._futures.pop(awaited))
            self._orientation_check.check_frame(awaited.inputs.image, result.output.detections)
            output = processor.complete_inference(result)
