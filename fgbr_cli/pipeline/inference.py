"""Inference requests, and the threads that run them in batches."""

import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

import cv2
import numpy as np

from fgbr_cli.detection.detector import Detector, DetectorInput, DetectorOutput
from fgbr_cli.geometry.polygons import find_boxes_outside
from fgbr_cli.geometry.suppression import find_best_matches
from fgbr_cli.inference.engine import Engine
from fgbr_cli.jit import load_compiler
from fgbr_cli.structures import Array, Detections, Picture
from fgbr_cli.tracking.features import Features, sample_appearance
from fgbr_cli.tracking.flow import measure_flow

_MIN_ESTABLISHED_IOU = 0.45


@dataclass(frozen=True, eq=False)
class InferenceRequest:
    """Everything that inference on one frame needs. Any thread may run it, in any batch."""

    detector: Detector
    inputs: DetectorInput
    background: Array  # that of `inputs`, on the host
    refine: bool  # False runs the first stage alone
    ignored: Sequence[Array]  # (k, 2) polygons in source pixels
    flow_pictures: tuple[Picture, Picture] | None  # the previous distinct frame and this one
    min_flow_score: float
    established_boxes: Array  # (n, 4) predicted; a detection that fits one needs no flow


@dataclass(frozen=True)
class InferenceResult:
    output: DetectorOutput
    features: Features  # of `output.detections`


EMPTY_RESULT = InferenceResult(DetectorOutput(Detections.create()), Features.create_unknown(0))


def run_requests(requests: Sequence[InferenceRequest]) -> list[InferenceResult]:
    """Run requests that share `detector` and `refine` as one batch."""
    detector = requests[0].detector
    run_batch = detector.detect_batch if requests[0].refine else detector.propose_batch
    outputs = run_batch([request.inputs for request in requests])
    return list(map(_measure_features, requests, outputs))


def _measure_features(request: InferenceRequest, output: DetectorOutput) -> InferenceResult:
    detector, detections = request.detector, output.detections
    if len(request.ignored):
        detections = detections[find_boxes_outside(detections.boxes, request.ignored)]
    boxes = detections.boxes / detector.to_source
    background = request.background
    flow = np.full((len(boxes), 2), np.nan)
    ious, _ = find_best_matches(detections.boxes, request.established_boxes)
    needs_flow = (detections.scores >= request.min_flow_score) & (ious < _MIN_ESTABLISHED_IOU)
    if request.flow_pictures and needs_flow.any():
        previous, current = (each.gray(detector.input_size) for each in request.flow_pictures)
        gray_background = cv2.cvtColor(background, cv2.COLOR_RGB2GRAY)
        flow[needs_flow] = measure_flow(previous, current, gray_background, boxes[needs_flow])
    features = Features(sample_appearance(request.inputs.image, background, boxes), flow)
    return InferenceResult(replace(output, detections=detections), features)


class InferenceQueue:
    """Runs the requests of any number of streams in batches.

    A batch starts when it is full or when a stream needs one of its results. A single stream's
    batches are thus all its pending frames, and do not depend on thread timing.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._waiting: list[tuple[InferenceRequest, Future[InferenceResult], bool]] = []
        self._lock = threading.Lock()
        self._executor = ThreadPoolExecutor(engine.worker_count, "fgbr-inference")

    def load_models(self, detector: Detector) -> None:
        """Start loading on the worker threads, while the first frames are decoded."""
        self._executor.submit(load_compiler)
        self._executor.submit(self._engine.load_models, [detector.input_size, detector.canvas_size])

    def submit(self, request: InferenceRequest, urgent: bool = False) -> Future[InferenceResult]:
        future: Future[InferenceResult] = Future()
        with self._lock:
            self._waiting.append((request, future, urgent))
            self._waiting.sort(key=lambda item: not item[2])  # stable, so no stream is starved
            if urgent or len(self._waiting) >= self._engine.max_batch_size:
                self._executor.submit(self._run_next_batch)
        return future

    def wait_for_result(self, future: Future[InferenceResult]) -> InferenceResult:
        """Return the result of a submitted request, which becomes urgent if it has not started."""
        with self._lock:
            for index, (request, other, urgent) in enumerate(self._waiting):
                if other is future and not urgent:
                    self._waiting[index] = request, future, True
                    self._waiting.sort(key=lambda item: not item[2])
                    self._executor.submit(self._run_next_batch)
                    break
        return future.result()

    def _run_next_batch(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            first = self._waiting[0][0]
            batch = [
                item
                for item in self._waiting
                if item[0].detector is first.detector and item[0].refine == first.refine
            ][: self._engine.max_batch_size]
            for item in batch:
                self._waiting.remove(item)
        requests, futures, _ = zip(*batch, strict=True)
        try:
            results = run_requests(requests)
        except Exception as error:  # each stream raises it on its own thread
            for future in futures:
                future.set_exception(error)
        else:
            for future, result in zip(futures, results, strict=True):
                future.set_result(result)
