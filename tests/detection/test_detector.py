from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import read_sample_frames

from fgbr_cli import Pipeline
from fgbr_cli.detection.anchors import compute_input_size
from fgbr_cli.detection.candidates import Candidates, suppress_candidates
from fgbr_cli.detection.refinement import NO_REFINEMENTS, Refinements, select_proposals
from fgbr_cli.detection.regions import find_regions, pack_regions
from fgbr_cli.detection.tiling import generate_tiles, select_tiles
from fgbr_cli.geometry.boxes import (
    compute_intersection,
    compute_iou,
    flip_boxes,
    get_areas,
    get_sizes,
)
from fgbr_cli.geometry.transforms import fill_boxes
from fgbr_cli.settings.detection import StageSettings, TilingSettings
from fgbr_cli.settings.training import Recipe
from fgbr_cli.video.picture import DecodedPicture

INPUT_SIZE = 640, 352


@given(st.integers(16, 8192), st.integers(16, 8192))
def test_input_sizes_suit_the_pyramid(width, height):
    size = compute_input_size((width, height), Recipe.pixels, Recipe())
    assert size[0] % 32 == size[1] % 32 == 0
    assert 0.5 < size[0] * size[1] / Recipe.pixels < 2


def test_a_truck_suppresses_a_car_but_a_rider_does_not_suppress_a_bicycle():
    probabilities = np.eye(6, dtype=np.float32)[[0, 1, 3, 5]] * [[0.9], [0.8], [0.6], [0.7]]
    candidates = Candidates(np.tile([0.0, 0, 10, 10], (4, 1)), probabilities)
    assert suppress_candidates(candidates, 0.5, 10).labels.tolist() == [0, 1, 5]


def list_refined_rows(get_lefts, times, max_count):
    cache, refined_rows = NO_REFINEMENTS, []
    for time in times:
        boxes = np.array([[left, 0, left + 40, 40] for left in get_lefts(time)])
        proposals = Candidates(boxes, np.full((len(boxes), 6), 0.3))
        _, reused, rows = select_proposals(proposals, time, cache, max_count, StageSettings())
        cache = reused.extend(Refinements(boxes[rows], np.full(len(rows), time), proposals[rows]))
        refined_rows.append(rows.tolist())
    return refined_rows


def test_a_stationary_object_is_refined_every_two_seconds():
    rows = list_refined_rows(lambda time: [0, 100 + 50 * time], [0, 0.8, 1.6, 2.4], 8)
    assert rows == [[0, 1], [1], [1], [0, 1]]


def test_a_queue_longer_than_the_limit_is_refined_over_several_frames():
    rows = list_refined_rows(lambda time: range(0, 250, 50), [0, 0.2, 0.4], 2)
    assert rows == [[0, 1], [2, 3], [4]]


@given(st.integers(0, 614), st.integers(0, 326))
def test_every_small_object_lies_whole_in_some_tile(left, top):
    settings = TilingSettings()
    box = np.array([left, top, left + settings.max_object_side, top + settings.max_object_side])
    tiles = generate_tiles(INPUT_SIZE, settings)
    assert compute_intersection(tiles, box).max() >= get_areas(box) - 0.01


def test_tiles_go_only_where_a_small_blob_is_unexplained():
    foreground = np.zeros(INPUT_SIZE[::-1], np.uint8)
    foreground[50:58, 500:503] = foreground[300:308, 20:23] = foreground[150:250, 200:300] = 90
    [tile] = select_tiles(foreground, np.array([[15, 295, 30, 315]]), 3, TilingSettings())
    assert compute_intersection(tile, np.array([500, 50, 503, 58])) == 24


@given(st.lists(st.tuples(*[st.integers(0, n) for n in (600, 320, 200, 100)]), min_size=1))
def test_regions_cover_the_mask_and_are_packed_without_overlap(rectangles):
    mask = np.zeros(INPUT_SIZE[::-1], np.uint8)
    fill_boxes(mask, np.array([[x, y, x + w + 1, y + h + 1] for x, y, w, h in rectangles]), 1)
    regions = find_regions(mask, 0).astype(int)
    if packed := pack_regions(regions, np.full(len(regions), 0.6), (320, 192)):
        slots = packed.slots
        assert compute_intersection(slots[:, None], slots).sum() == get_areas(slots).sum()
        assert (slots[:, 2:] <= (320, 192)).all()
        assert (get_sizes(slots) > 0.6 * get_sizes(regions) - 1).all()
    fill_boxes(mask, regions, 0)
    assert not mask.any()


@pytest.fixture(scope="module")
def scene():
    """The detector, an input with its background, and the confident boxes in the whole frame."""
    frames = read_sample_frames()
    detector = Pipeline(device="cpu").create_detector((384, 288))
    background = np.median(frames[::8], 0).astype(np.uint8)
    inputs = detector.prepare_input(DecodedPicture.from_array(frames[20]), background)
    detections = detector.detect(inputs).detections
    assert (detections.scores > 0.6).sum() >= 3
    return detector, inputs, detections.boxes[detections.scores > 0.6]


@pytest.mark.parametrize(("min_zoom", "expected_width"), [(0.5, 280), (0.75, 300), (1, None)])
def test_a_region_is_scaled_down_no_further_than_it_must_and_may(min_zoom, expected_width):
    packed = pack_regions(np.array([[0, 0, 400, 100]]), np.array([min_zoom]), (320, 192))
    assert (packed and packed.slots[0, 2]) == expected_width


@pytest.mark.parametrize("zoom", [1, 0.7])
def test_packed_regions_give_the_boxes_of_the_whole_frame_and_no_others(scene, zoom):
    detector, inputs, boxes = scene
    mask = np.zeros(detector.input_size[::-1], np.uint8)
    fill_boxes(mask, boxes[:2] / detector.to_source + (-30, -30, 30, 30), 1)
    regions = pack_regions(find_regions(mask, 0).astype(int), np.ones(1), detector.canvas_size)
    regions = replace(regions, slots=(regions.slots * zoom).astype(int))
    detections = detector.detect(replace(inputs, regions=regions)).detections
    ious = compute_iou(boxes[:, None], detections.boxes).max(1)
    is_outside = ~compute_intersection(boxes[:, None] / detector.to_source, regions.boxes).any(1)
    assert detector.find_searched_boxes(boxes, regions)[:2].all()
    assert ious[:2].min() > 0.75
    assert ious[is_outside].max() == 0


def test_a_flipped_input_equals_a_plain_input_of_the_flipped_image(scene):
    detector, inputs, _ = scene
    image, background = (each[:, ::-1].copy() for each in (inputs.image, inputs.background))
    plain = replace(inputs, image=image, device_image=image, background=background)
    expected = detector.detect(plain).detections
    boxes = detector.detect(replace(inputs, flip=True)).detections.boxes
    np.testing.assert_allclose(boxes[:3], flip_boxes(expected.boxes[:3], 384), atol=0.5)


def test_a_batch_gives_the_results_of_its_frames_alone(scene):
    detector, inputs, _ = scene
    batch = [inputs, replace(inputs, flip=True, background=None)]
    for output, single in zip(detector.detect_batch(batch), batch, strict=True):
        np.testing.assert_allclose(
            output.detections.boxes, detector.detect(single).detections.boxes
        )
