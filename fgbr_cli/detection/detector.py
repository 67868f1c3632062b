"""Both stages of FG-BR Net on batches of frames, from pixels to boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import cv2
import numpy as np

from fgbr_cli.detection.anchors import compute_input_size, generate_anchors
from fgbr_cli.detection.candidates import (
    NO_CANDIDATES,
    Candidates,
    compute_min_logit,
    compute_sigmoid,
    decode_candidates,
    suppress_candidates,
    vote_boxes,
)
from fgbr_cli.detection.refinement import (
    NO_REFINEMENTS,
    Refinements,
    combine_stages,
    select_proposals,
)
from fgbr_cli.detection.regions import PackedRegions, find_contained_boxes
from fgbr_cli.detection.tiling import generate_tiles, has_new_object, select_tiles
from fgbr_cli.geometry.boxes import (
    apply_deltas,
    compute_intersection,
    flip_boxes,
    get_areas,
    get_sizes,
    scale_boxes,
)
from fgbr_cli.geometry.transforms import crop_picture, resize_image
from fgbr_cli.inference.engine import DeviceImage, Engine
from fgbr_cli.settings.detection import Preset, StageSettings
from fgbr_cli.settings.training import Recipe
from fgbr_cli.structures import Array, Detections, Picture, Size

if TYPE_CHECKING:
    from fgbr_cli.detection.cascade import Cascade

_EDGE_MARGIN = 8  # input pixels; a box that is nearer to a region's edge may be missed there
_MAX_CONVERTED_ZOOM = 2  # a larger frame is cheaper to resize before its conversion to RGB
_get_anchors = lru_cache(maxsize=256)(generate_anchors)


@dataclass(frozen=True)
class DetectorInput:
    """One frame. `Detector.prepare_input` makes it, and `dataclasses.replace` sets the rest."""

    image: Array  # RGB, at `Detector.input_size`
    device_image: DeviceImage  # the same pixels on the engine's device
    picture: Picture  # the same frame, from which tiles are taken at its own resolution
    background: DeviceImage | None = None  # at the input size; None gives a blank foreground
    flip: bool = False  # the networks see it flipped horizontally; the boxes are flipped back
    regions: PackedRegions | None = (
        None  # to search, on `Detector.canvas_size`; None is the whole frame
    )
    use_coarse_pass: bool = True  # if the preset or an uncertain large object asks for it
    use_tiles: bool = True  # if the frame has the resolution for them
    time: float = 0  # seconds, which date the refinements
    refinements: Refinements = NO_REFINEMENTS  # of an earlier frame, to reuse


@dataclass(frozen=True)
class DetectorOutput:
    detections: Detections  # in source pixels, best first
    refinements: Refinements = NO_REFINEMENTS
    has_tile_objects: bool = False  # a tile showed an object that the other passes missed


@dataclass(frozen=True)
class _DeviceFrame:
    inputs: DetectorInput
    flip: bool
    image: DeviceImage
    background: DeviceImage
    foreground: DeviceImage


class Detector:
    """Detects objects in frames of `source_size`. It has no state, so threads may share it.

    Boxes that score under `min_score` are dropped. Those from `settings.min_track_score` up do not
    depend on it.

    Attributes:
        input_size: the (width, height) at which the first stage sees a whole frame.
        canvas_size: its only other size, for packed regions and for the frame at half scale. An
            engine prepares each size once, which costs as much as ten inferences.
        to_source: the (4,) factors from boxes in input pixels to boxes in source pixels.
    """

    def __init__(
        self,
        engine: Engine,
        recipe: Recipe,
        preset: Preset,
        source_size: Size,
        min_score: float,
        settings: StageSettings,
        cascade: "Cascade | None" = None,
    ) -> None:
        self._cascade = cascade
        self.engine, self.source_size = engine, source_size
        self._recipe, self._preset, self._settings = recipe, preset, settings
        self._min_score = min(max(min_score, settings.min_score), settings.min_track_score)
        source_area = math.prod(source_size) / recipe.pixels
        pixels = recipe.pixels * min(preset.input_area, max(preset.max_upscaled_area, source_area))
        self.input_size = compute_input_size(source_size, pixels, recipe)
        self._input_limits = np.tile(np.array(self.input_size, np.float32), 2)
        self.to_source = np.tile(np.divide(source_size, self.input_size, dtype=np.float32), 2)

        step = 2 * recipe.size_step
        width, height = (-(-side // step) * recipe.size_step for side in self.input_size)
        self.canvas_size = width, height
        self._coarse_size = self.canvas_size if recipe.supports_multi_scale else None
        if preset.coarse_area:
            self._coarse_size = compute_input_size(
                self.input_size, pixels * preset.coarse_area, recipe
            )
        zoom, tiling = float(self.to_source.max()), settings.tiling
        self._has_tiles = recipe.close_ups and zoom >= tiling.min_zoom
        tile_pixels = (tiling.side * min(zoom, tiling.max_zoom)) ** 2
        self._tile_side, _ = compute_input_size((1, 1), tile_pixels, recipe)

    def prepare_input(
        self, picture: Picture, background: Array | None = None, flip: bool = False
    ) -> DetectorInput:
        """Convert a frame. `background` is an RGB image of any size."""
        if (device_image := self.engine.convert_picture(picture, self.input_size)) is not None:
            image = self.engine.download(device_image)  # for camera events and tracking
        else:
            if self.to_source.max() > _MAX_CONVERTED_ZOOM:
                image = picture.rgb_region((0, 0, *self.source_size), self.input_size)
            else:
                image = resize_image(picture.rgb(), self.input_size)
            device_image = self.engine.upload(image)
        if background is not None:
            background = self.engine.upload(resize_image(background, self.input_size))
        return DetectorInput(image, device_image, picture, background, flip)

    def detect(self, inputs: DetectorInput) -> DetectorOutput:
        return self.detect_batch([inputs])[0]

    def detect_batch(self, batch: Sequence[DetectorInput]) -> list[DetectorOutput]:
        """Run both stages. A cascade replaces the first, in the frames that it can scan."""
        if self._cascade is None:
            return self._run_networks(batch)
        return [self._run_cascade(each) or self._run_networks([each])[0] for each in batch]

    def _run_cascade(self, inputs: DetectorInput) -> DetectorOutput | None:
        if self._cascade is None or inputs.background is None:
            return None
        regions = None if inputs.regions is None else inputs.regions.boxes
        background, refine = (
            self.engine.download(inputs.background),
            partial(self.refine_boxes, inputs),
        )
        candidates = self._cascade.detect(inputs.image, background, regions, refine)
        if candidates is None:
            return None
        candidates = self._clip_boxes(candidates[candidates.scores >= self._min_score])
        iou_threshold = self._settings.detection_iou
        return DetectorOutput(self._create_detections(candidates, iou_threshold, by_group=True))

    def _run_networks(self, batch: Sequence[DetectorInput]) -> list[DetectorOutput]:
        settings, frames = self._settings, list(map(self._upload_frame, batch))
        all_candidates, has_tile_objects = self._run_first_stage(frames)
        proposals = list(map(self._merge_duplicates, all_candidates))
        selections = [
            select_proposals(
                each, inputs.time, inputs.refinements, self._preset.max_refined_count, settings
            )
            for each, inputs in zip(proposals, batch, strict=True)
        ]
        boxes = [each.boxes[rows] for each, (*_, rows) in zip(proposals, selections, strict=True)]
        outputs = []
        for index, results in enumerate(self._run_second_stage(frames, boxes)):
            reused_rows, reused, new_rows = selections[index]
            times = np.full(len(new_rows), batch[index].time)
            refinements = reused.extend(Refinements(boxes[index], times, results))
            rows = np.concatenate([reused_rows, new_rows])
            refined = combine_stages(proposals[index][rows], refinements.results, settings)
            unrefined = proposals[index][np.delete(np.arange(len(proposals[index])), rows)]
            candidates = Candidates.concatenate(self._clip_boxes(refined), unrefined)
            detections = self._create_detections(candidates, settings.detection_iou, by_group=True)
            outputs.append(DetectorOutput(detections, refinements, has_tile_objects[index]))
        return outputs

    def propose_batch(self, batch: Sequence[DetectorInput]) -> list[DetectorOutput]:
        """Run the first stage alone, and suppress boxes across classes."""
        iou_threshold, frames = self._settings.proposal_iou, list(map(self._upload_frame, batch))
        return [
            DetectorOutput(
                self._create_detections(candidates, iou_threshold, by_group=False),
                has_tile_objects=has_tile_objects,
            )
            for candidates, has_tile_objects in zip(*self._run_first_stage(frames), strict=True)
        ]

    def find_searched_boxes(self, boxes: Array, regions: PackedRegions) -> Array:
        """Return the mask of the `boxes`, in source pixels, that a search of `regions` can find."""
        boxes = boxes / self.to_source
        return find_contained_boxes(boxes, regions.boxes, self.input_size, _EDGE_MARGIN).sum(1) > 0

    def generate_candidates(self, inputs: DetectorInput) -> Candidates:
        """Return the first stage's boxes before suppression, in input pixels."""
        [candidates], _ = self._run_first_stage([self._upload_frame(inputs)])
        return candidates

    def refine_boxes(self, inputs: DetectorInput, boxes: Array) -> Candidates:
        """Return the second stage's results for (n, 4) `boxes` in input pixels."""
        return self._run_second_stage([self._upload_frame(inputs)], [boxes])[0]

    def _upload_frame(self, inputs: DetectorInput) -> _DeviceFrame:
        image = inputs.device_image
        background = image if inputs.background is None else inputs.background
        foreground = self.engine.compute_foreground(image, background)
        flip = inputs.flip and self._recipe.supports_flip
        return _DeviceFrame(inputs, flip, image, background, foreground)

    def _run_first_stage(
        self, frames: Sequence[_DeviceFrame]
    ) -> tuple[list[Candidates], list[bool]]:
        """Return each frame's candidates, and whether its tiles added an object."""
        images, foregrounds = zip(*map(self._pack_frame, frames), strict=True)
        outputs = self._run_gating(images, foregrounds, [frame.flip for frame in frames])
        results, has_tile_objects = [], []
        for frame, candidates in zip(frames, outputs, strict=True):
            if frame.inputs.regions is not None:
                candidates = self._unpack_candidates(candidates, frame.inputs.regions)
            coarse, tiles = (
                self._run_coarse_pass(frame, candidates),
                self._run_tiles(frame, candidates),
            )
            results.append(self._clip_boxes(Candidates.concatenate(candidates, coarse, *tiles)))
            tiling = self._settings.tiling
            has_tile_objects.append(any(has_new_object(each, candidates, tiling) for each in tiles))
        return results, has_tile_objects

    def _run_gating(
        self, images: Sequence[DeviceImage], foregrounds: Sequence[DeviceImage], flips: list[bool]
    ) -> list[Candidates]:
        """Return each image's candidates in its own pixels."""
        images, foregrounds = (
            [self.engine.flip(x) if flip else x for x, flip in zip(batch, flips, strict=True)]
            for batch in (images, foregrounds)
        )
        outputs = self.engine.run_gating(images, foregrounds, compute_min_logit(self._min_score))
        results = []
        for image, flip, (indices, logits, deltas) in zip(images, flips, outputs, strict=True):
            height, width = image.shape[:2]
            anchors = _get_anchors((width, height), self._recipe)[indices]
            candidates = decode_candidates(logits, deltas, anchors, self._min_score)
            boxes = flip_boxes(candidates.boxes, width) if flip else candidates.boxes
            results.append(Candidates(boxes, candidates.class_probabilities))
        return results

    def _pack_frame(self, frame: _DeviceFrame) -> list[DeviceImage]:
        """Return the first stage's two inputs."""
        sources = [frame.image, frame.foreground]
        if (regions := frame.inputs.regions) is None:
            return sources
        canvases = [self.engine.create_canvas(self.canvas_size) for _ in sources]
        for region, slot in zip(regions.boxes.tolist(), regions.slots.tolist(), strict=True):
            size = slot[2] - slot[0], slot[3] - slot[1]
            for canvas, source in zip(canvases, sources, strict=True):
                patch = source[region[1] : region[3], region[0] : region[2]]
                canvas[slot[1] : slot[3], slot[0] : slot[2]] = self.engine.resize(patch, size)
        return canvases

    def _unpack_candidates(self, packed: Candidates, regions: PackedRegions) -> Candidates:
        """Move boxes from the canvas to the frame, without those that a region's edge cuts."""
        indices = compute_intersection(packed.boxes[:, None], regions.slots).argmax(1)
        scales = np.tile(get_sizes(regions.boxes) / get_sizes(regions.slots), 2)
        offsets = regions.boxes - regions.slots * scales
        boxes = (packed.boxes * scales[indices] + offsets[indices]).astype(np.float32)
        is_whole = find_contained_boxes(boxes, regions.boxes, self.input_size)
        is_whole = is_whole[np.arange(len(boxes)), indices]
        return Candidates(boxes[is_whole], packed.class_probabilities[is_whole])

    def _run_coarse_pass(self, frame: _DeviceFrame, candidates: Candidates) -> Candidates:
        """Search the whole frame at a smaller scale, at which large objects are detected better."""
        settings, size, always = self._settings, self._coarse_size, bool(self._preset.coarse_area)
        if not (size and frame.inputs.use_coarse_pass):
            return NO_CANDIDATES
        if not (always or self._has_uncertain_large_object(candidates)):
            return NO_CANDIDATES
        image, foreground = (self.engine.resize(x, size) for x in (frame.image, frame.foreground))
        [coarse] = self._run_gating([image], [foreground], [frame.flip])
        boxes = coarse.boxes * (self._input_limits / np.array(size * 2, np.float32))
        keep = always | (get_areas(boxes) >= settings.min_coarse_side**2)
        return Candidates(boxes, coarse.class_probabilities)[keep]

    def _has_uncertain_large_object(self, candidates: Candidates) -> bool:
        settings = self._settings
        is_large = get_areas(candidates.boxes) >= settings.large_side**2
        large = candidates[is_large & (candidates.scores >= settings.min_track_score)]
        if not len(large):
            return False
        large = suppress_candidates(large, settings.detection_iou, settings.max_box_count)
        return bool((large.scores < settings.large_min_score).any())

    def _run_tiles(self, frame: _DeviceFrame, candidates: Candidates) -> list[Candidates]:
        if not (self._has_tiles and frame.inputs.use_tiles):
            return []
        engine, tiling, side = self.engine, self._settings.tiling, self._tile_side
        if self._preset.max_tile_count is None:
            tiles = generate_tiles(self.input_size, tiling)
        else:
            boxes = candidates.boxes[candidates.scores >= tiling.min_explaining_score]
            foreground = cv2.cvtColor(engine.download(frame.foreground), cv2.COLOR_RGB2GRAY)
            regions = None if frame.inputs.regions is None else frame.inputs.regions.boxes
            tiles = select_tiles(foreground, boxes, self._preset.max_tile_count, tiling, regions)
        windows = tiles / self._input_limits
        images = [engine.upload(crop_picture(frame.inputs.picture, each, side)) for each in windows]
        foregrounds = [engine.crop(frame.foreground, each, side) for each in windows]
        parts = []
        outputs = self._run_gating(images, foregrounds, [False] * len(tiles))
        for tile, output in zip(tiles, outputs, strict=True):
            boxes = output.boxes * (tiling.side / side) + np.tile(tile[:2], 2)
            keep = find_contained_boxes(boxes, tile[None], self.input_size)[:, 0]
            keep &= (get_sizes(boxes) <= tiling.max_object_side).all(1)
            parts.append(Candidates(boxes, output.class_probabilities)[keep])
        return parts

    def _run_second_stage(
        self, frames: Sequence[_DeviceFrame], boxes: Sequence[Array]
    ) -> list[Candidates]:
        counts = list(map(len, boxes))
        if not sum(counts):
            return [NO_CANDIDATES] * len(frames)
        all_boxes, batch_indices = np.vstack(boxes), np.repeat(np.arange(len(frames)), counts)
        is_flipped = np.array([frame.flip for frame in frames])[batch_indices]
        windows = scale_boxes(all_boxes, self._recipe.context) / self._input_limits
        windows[is_flipped] = windows[is_flipped][:, [2, 1, 0, 3]]
        logits, deltas = self.engine.run_refining(
            [frame.image for frame in frames],
            [frame.background for frame in frames],
            windows,
            batch_indices,
        )
        deltas[is_flipped] = flip_boxes(deltas[is_flipped], 0)
        results = Candidates(apply_deltas(all_boxes, deltas), compute_sigmoid(logits))
        return [results[batch_indices == index] for index in range(len(frames))]

    def _merge_duplicates(self, candidates: Candidates) -> Candidates:
        """Return one box for each object. Untracked ones do not vote, so `min_score` moves none."""
        settings = self._settings
        kept = suppress_candidates(candidates, settings.detection_iou, settings.max_box_count)
        return vote_boxes(kept, candidates, settings.voting_iou, settings.min_track_score)

    def _create_detections(
        self, candidates: Candidates, iou_threshold: float, by_group: bool
    ) -> Detections:
        kept = suppress_candidates(
            candidates, iou_threshold, self._settings.max_box_count, by_group
        )
        return Detections.create(kept.boxes * self.to_source, kept.scores, kept.labels)

    def _clip_boxes(self, candidates: Candidates) -> Candidates:
        boxes = np.minimum(np.maximum(candidates.boxes, 0), self._input_limits)
        return Candidates(boxes, candidates.class_probabilities)
