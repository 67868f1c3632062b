"""The rules for crossings, visits, classes and merged objects."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tracks import FRAME, LINE, ZONE, SyntheticObject, make_passing_object

from fgbr_cli.analysis.counting import find_passages
from fgbr_cli.analysis.incremental import IncrementalAnalyzer
from fgbr_cli.analysis.tracked_object import replay_trajectory
from fgbr_cli.analysis.trajectories import TrajectoryBuilder
from fgbr_cli.formats.scene import load_scene
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.settings.classes import LABELS
from fgbr_cli.structures import Detections

WHOLE_FRAME = "all:0,0,1,0,1,1,0,1"
ARMS = ["a:100,0,200,0,200,300,100,300", "b:440,0,540,0,540,300,440,300"]
PERSON = {"label": "person", "size": (20, 50)}


def create_layout(line=LINE, zone=ZONE):
    return load_scene(lines=[line], zones=np.atleast_1d(zone).tolist()).resolve(FRAME)


def iterate_frames(objects, fps=10):
    """Yield the detections and time of each frame, until a second after the last object."""
    for index in range(round((max(each.path[-1][0] for each in objects) + 1) * fps) + 1):
        visible = [(each, box) for each in objects if (box := each.get_box(index / fps))]
        detections = Detections.create(
            [box for _, box in visible],
            [each.score for each, _ in visible],
            [LABELS.index(each.label) for each, _ in visible],
            [each.track or 0 for each, _ in visible],
        )
        yield detections, index / fps


def process_frames(frames, layout, uses_final_label=False, **options):
    builder = TrajectoryBuilder(layout, TrajectorySettings(**options))
    builder.start_recording("", uses_final_label=uses_final_label)
    return [each for frame in frames for each in builder.update(*frame)] + builder.finish()


def build_trajectories(objects, line=LINE, zone=ZONE, fps=10, **options):
    return process_frames(iterate_frames(objects, fps), create_layout(line, zone), **options)


def get_directions(*arguments, **options):
    trajectories = build_trajectories(*arguments, **options)
    return [crossing.direction for each in trajectories for crossing in each.crossings]


def get_counted_labels(*arguments, **options):
    trajectories = build_trajectories(*arguments, **options)
    return sorted(each.label for each in trajectories for _ in each.crossings)


def get_visits(*arguments, **options):
    trajectories = build_trajectories(*arguments, **options)
    return [(v.start, v.end) for each in trajectories if each.has_moved for v in each.visits]


def make_box_frames(boxes, label="person", score=0.7):
    """One track at 10 fps, from the first frame to the last."""
    return [
        (Detections.create(box, score, LABELS.index(label), 1), index / 10)
        for index, box in enumerate(boxes)
    ]


@pytest.mark.parametrize(
    "line", [LINE, "mid:320,360,320,0", "mid:0.5,0,0.5,1", "mid:250,0,390,360"]
)
def test_directions_do_not_depend_on_the_order_of_the_points(line):
    assert get_directions([make_passing_object()], line) == ["right"]
    assert get_directions([make_passing_object(leftwards=True)], line) == ["left"]


def test_a_horizontal_line_is_crossed_up_and_down():
    car = SyntheticObject([(0, 300, 100), (2, 300, 300), (4, 300, 100)])
    assert get_directions([car], "level:640,200,0,190") == ["down", "up"]


def test_passing_the_end_of_a_line_is_no_crossing():
    assert get_directions([make_passing_object(y=200)], "short:320,0,320,150") == []


def test_the_time_of_a_crossing_is_interpolated_between_frames():
    (trajectory,) = build_trajectories([make_passing_object(start=0.03)], fps=2)
    assert trajectory.crossings[0].time == pytest.approx(2.03)


@pytest.mark.parametrize("jitter", [1, 4, 10])
def test_a_car_that_queues_on_the_line_counts_once(jitter):
    path = [(0, 100, 200), (2, 320, 200), (42, 320, 200), (44, 540, 200)]
    assert get_directions([SyntheticObject(path, jitter=jitter)]) == ["right"]


def test_a_queueing_car_counts_once_though_its_id_changes():
    car = SyntheticObject([(0, 100, 200), (2, 320, 200), (30, 320, 200), (32, 540, 200)], jitter=2)
    intervals = pairwise([0, 8, 16, 24, 33])
    fragments = [replace(car, track=a + 1, hidden=[(0, a), (b - 1, 99)]) for a, b in intervals]
    assert get_directions(fragments) == ["right"]


@pytest.mark.parametrize(("end", "restart"), [(1.9, 2.1), (1.6, 2.3), (2.1, 2.2)])
def test_a_moving_car_counts_once_if_its_id_changes_at_the_line(end, restart):
    first = make_passing_object(hidden=[(end, 9)], jitter=2)
    second = make_passing_object(track=2, hidden=[(0, restart)], jitter=2)
    (trajectory,) = build_trajectories([first, second])
    assert [crossing.direction for crossing in trajectory.crossings] == ["right"]
    assert [track_id for _, track_id in trajectory.tracks] == [1, 2]


def test_a_car_that_enters_where_another_exits_is_another_object():
    exiting = SyntheticObject([(0, 400, 200), (2, 625, 200)])
    entering = SyntheticObject([(2.1, 625, 200), (4, 400, 200)], 2)
    assert len(build_trajectories([exiting, entering])) == 2


@pytest.mark.parametrize(("stop_x", "expected"), [(322, ["right"]), (318, [])])
@pytest.mark.parametrize("seconds", [10.0, 10.1, 10.2, 10.3])
def test_jitter_does_not_decide_the_side_on_which_a_car_stops_or_starts(stop_x, expected, seconds):
    arriving = SyntheticObject([(0, 100, 200), (2, stop_x, 200), (seconds, stop_x, 200)], jitter=4)
    start_x = 640 - stop_x
    path = [(seconds - 10, start_x, 200), (10, start_x, 200), (12, 540, 200)]
    assert get_directions([arriving]) == expected
    assert get_directions([SyntheticObject(path, jitter=4)]) == expected


def test_touching_the_line_and_turning_back_is_no_crossing():
    assert get_directions([SyntheticObject([(0, 100, 200), (2, 326, 200), (4, 100, 200)])]) == []


def test_a_car_parked_on_the_line_never_counts():
    assert get_directions([SyntheticObject([(0, 320, 200), (40, 320, 200)], jitter=4)]) == []


def test_a_crossing_during_an_occlusion_counts():
    assert get_directions([make_passing_object(hidden=[(1.2, 2.8)])]) == ["right"]


@settings(max_examples=30)
@given(st.lists(st.sampled_from([60, 280, 314, 326, 360, 600]), min_size=1, max_size=8))
def test_crossings_are_the_changes_between_clearly_different_sides(stops):
    xs = [60, *stops, 600]
    sides = [x > 320 for x in xs if abs(x - 320) > 20]
    expected = ["right" if new else "left" for old, new in pairwise(sides) if old != new]
    car = SyntheticObject([(2 * index, x, 200) for index, x in enumerate(xs)])
    assert get_directions([car], fps=4) == expected


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("edge:630,0,630,360", [(1, 400, 200), (3, 618, 200)]),
        ("edge:10,0,10,360", [(1, 22, 200), (3, 240, 200)]),
        ("edge:0,350,640,350", [(1, 300, 150), (3, 300, 346)]),
        ("edge:0,10,640,10", [(1, 300, 31), (3, 300, 200)]),
    ],
)
def test_a_line_ten_pixels_from_the_edge_counts(line, path):
    """The track ends, or has not yet started, when its anchor gets there."""
    assert len(get_directions([SyntheticObject(path)], line)) == 1


def test_a_track_that_ends_far_from_the_edge_is_not_extrapolated():
    car = SyntheticObject([(1, 100, 200), (3, 500, 200)])
    assert get_directions([car], "edge:630,0,630,360") == []


@pytest.mark.parametrize(
    ("frame_interval", "repeat_count"), [(0.004, 1), (1, 1), (10, 1), (120, 1), (0.5, 13), (1, 25)]
)
def test_counts_do_not_depend_on_timestamps(frame_interval, repeat_count):
    """The car is last seen one step before a line at the edge."""
    layout = load_scene(lines=[LINE, "edge:630,0,630,360"]).resolve(FRAME)
    boxes = [[], *([x, 170, x + 40, 200] for x in range(60, 600, 70)), []]
    frames = [
        (Detections.create(box, labels=3, tracks=1), index * frame_interval / repeat_count)
        for index, box in enumerate(box for box in boxes for _ in range(repeat_count))
    ]
    (trajectory,) = process_frames(frames, layout)
    assert [crossing.line for crossing in trajectory.crossings] == ["mid", "edge"]


@pytest.mark.parametrize("step", [10, 40, 200])
@pytest.mark.parametrize("fps", [1, 25])
def test_an_object_in_three_frames_counts(step, fps):
    car = SyntheticObject([(1, 323 - step, 200), (1 + 2 / fps, 323 + step, 200)])
    assert get_directions([car], fps=fps) == ["right"]


@pytest.mark.parametrize("shared_id", [None, 7])
def test_unconfirmed_boxes_that_share_an_id_do_not_count(shared_id):
    rng = np.random.default_rng(0)
    false_positives = [
        SyntheticObject([(index / 10, x, 200), (index / 10, x, 200)], track=shared_id)
        for index in range(60)
        for x in rng.uniform(30, 610, rng.integers(1, 3))
    ]
    assert get_directions([make_passing_object(), *false_positives]) == ["right"]


@pytest.mark.parametrize(("uses_final_label", "expected"), [(False, "car"), (True, "van")])
def test_the_class_is_the_final_label_or_a_vote(uses_final_label, expected):
    car = make_passing_object(hidden=[(3.5, 9)])
    van = make_passing_object(label="van", hidden=[(0, 3.5)])
    (trajectory,) = build_trajectories([car, van], uses_final_label=uses_final_label)
    assert trajectory.label == expected
    assert trajectory.confidence == pytest.approx(0.9 * (6 if uses_final_label else 35) / 41)


def test_a_short_last_fragment_does_not_override_the_class():
    van = make_passing_object(label="van", hidden=[(3.5, 9)])
    fragment = make_passing_object(track=2, hidden=[(0, 3.5)])
    assert get_counted_labels([van, fragment], uses_final_label=True) == ["van"]


@pytest.mark.parametrize("fps", [2, 5, 25])
def test_the_frame_rate_does_not_change_a_visit(fps):
    ((start, end),) = get_visits([make_passing_object(seconds=20)], fps=fps)
    assert (start, end) == pytest.approx((4, 14), abs=1 / fps)


def test_a_zone_crossed_between_two_frames_is_visited():
    zone = "thin:330,0,340,0,340,360,330,360"
    assert len(get_visits([make_passing_object(seconds=2)], zone=zone, fps=2)) == 1


def test_loitering_on_the_edge_of_a_zone_is_one_visit():
    path = [(0, 100, 200), (2, 204, 200), (9, 194, 200), (20, 194, 200), (22, 300, 200)]
    assert len(get_visits([SyntheticObject(path, jitter=2)])) == 1


def test_leaving_and_returning_is_two_visits():
    assert len(get_visits([SyntheticObject([(0, 300, 200), (4, 60, 200), (8, 300, 200)])])) == 2


def test_a_box_that_extends_below_the_frame_is_in_a_zone_at_the_bottom():
    assert len(get_visits([make_passing_object(y=380)], zone=WHOLE_FRAME)) == 1


@pytest.mark.parametrize(
    ("y", "zone_bottom", "expected"), [(358, 350, 1), (345, 335, 0), (358, 250, 0)]
)
def test_a_person_whose_feet_are_below_the_frame_is_in_a_zone_near_its_edge(
    y, zone_bottom, expected
):
    person = make_passing_object(y=y, label="person", size=(120, 280))
    zone = f"step:200,200,400,200,400,{zone_bottom},200,{zone_bottom}"
    assert len(get_visits([person], zone=zone)) == expected


def test_a_parked_car_and_a_swaying_bush_make_no_visit():
    parked = SyntheticObject([(0, 300, 200), (60, 300, 200)], jitter=2)
    sway = [(time, 250 + 6 * (-1) ** time, 280) for time in range(60)]
    bush = SyntheticObject(sway, 2, "person", (25, 60), jitter=2, hidden=[(10, 15), (20, 55)])
    assert get_visits([parked, bush]) == []


@pytest.mark.parametrize("glare_seconds", [2, 45])
def test_headlights_on_a_parked_car_make_no_new_visit(glare_seconds):
    """The car's track ends, and a new one starts with a box that the glare enlarges."""
    start = 20 + glare_seconds
    arriving = SyntheticObject([(0, 60, 200), (3, 300, 200), (20, 300, 200)])
    enlarged = SyntheticObject([(start, 304, 200), (start + 0.9, 304, 200)], 2, size=(48, 30))
    parked = SyntheticObject([(start + 1, 300, 200), (start + 10, 300, 200)], 2)
    assert len(get_visits([arriving, enlarged, parked])) == 1


@pytest.mark.parametrize(
    ("first_box", "last_box", "label", "expected"),
    [
        ((300, 100, 340, 200), (296, 96, 345, 218), "person", True),
        ((300, 100, 340, 200), (318, 100, 358, 200), "person", True),
        ((300, 260, 380, 360), (300, 215, 380, 360), "person", True),
        ((300, 100, 340, 200), (300, 100, 340, 150), "person", False),
        ((300, 100, 340, 200), (304, 100, 344, 200), "person", False),
        ((300, 260, 380, 360), (300, 215, 380, 360), "car", False),
    ],
    ids=["approaching", "one step", "entering from below", "occluded", "drifting", "truncated car"],
)
def test_a_small_motion_in_one_direction_is_enough_for_a_person(
    first_box, last_box, label, expected
):
    frames = make_box_frames(np.linspace(first_box, last_box, 15), label)
    assert process_frames(frames, create_layout())[0].has_moved == expected


@pytest.mark.parametrize(("score", "start", "expected"), [(0.8, 2, 1), (0.4, 2, 0), (0.8, 0, 0)])
def test_a_person_who_appears_only_briefly_makes_a_visit(score, start, expected):
    person = SyntheticObject([(start, 300, 200), (start + 0.4, 300, 200)], score=score, **PERSON)
    assert len(get_visits([person])) == expected


def test_a_person_who_fills_the_frame_has_moved_though_they_turn_back():
    person = SyntheticObject([(0, 300, 350), (1, 380, 350), (2, 300, 350)], 1, "person", (180, 330))
    assert build_trajectories([person])[0].has_moved


@pytest.mark.parametrize("track_seconds", [0.7, 3])
def test_camera_pans_between_the_tracks_of_a_parked_car_are_not_motion(track_seconds):
    fragments = [
        SyntheticObject([(start, x, 200), (start + track_seconds - 0.3, x, 200)], track=index)
        for index, x in enumerate(range(295, 350, 9), 1)
        for start in [index * track_seconds]
    ]
    assert (get_directions(fragments), get_visits(fragments)) == ([], [])


def test_the_best_view_of_a_person_is_while_they_approach():
    heights = [*range(60, 100, 2), *range(102, 60, -2)]
    boxes = [(300, 100, 300 + 0.4 * height, 100 + height) for height in heights]
    for order in (boxes, boxes[20:] + boxes[:20]):
        (trajectory,) = process_frames(make_box_frames(order), create_layout())
        index = round(10 * trajectory.best_view.time)
        assert order[index][3] > order[index - 4][3]
        assert order[index][3] > 190


def test_only_the_objects_of_the_last_half_minute_are_held():
    builder = TrajectoryBuilder(create_layout())
    crossing_counts, max_active_count = Counter(), 0
    for second in range(600):
        left = 100 + 150 * (second % 4)
        detections = Detections.create([left, 170, left + 40, 200], tracks=second // 4 + 1)
        crossing_counts.update(len(each.crossings) for each in builder.update(detections, second))
        max_active_count = max(max_active_count, len(builder.get_active_trajectories()))
    assert max_active_count <= 10
    assert crossing_counts == {1: 150 - len(builder.get_active_trajectories())}


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ([(0, 120, 190), (4, 520, 190)], ["bicycle"]),
        ([(0, 120, 215), (4, 520, 215)], ["bicycle", "person"]),
        ([(0, 520, 190), (4, 120, 190)], ["bicycle", "person"]),
    ],
    ids=["riding", "walking in front", "passing behind"],
)
def test_only_a_rider_merges_into_the_bicycle(path, expected):
    objects = [make_passing_object(label="bicycle"), SyntheticObject(path, 2, **PERSON)]
    assert get_counted_labels(objects) == expected
    assert len(get_visits(objects)) == len(expected)


def test_a_motorcycle_with_two_riders_inside_its_box_counts_once():
    motorcycle = make_passing_object(label="motorcycle", size=(40, 60))
    riders = [
        make_passing_object(delay, y=185, track=track, label="person", size=(20, 40))
        for delay, track in ((0, 2), (0.1, 3))
    ]
    assert get_counted_labels([motorcycle, *riders]) == ["motorcycle"]


@pytest.mark.parametrize(
    "intervals", [[(0, 9)], [(0, 1.9)], [(2.4, 9)], [(0, 1.2), (2.8, 9)]], ids=str
)
def test_a_rider_counts_as_the_bicycle_where_it_is_not_detected(intervals):
    rider = make_passing_object(y=190, track=9, **PERSON)
    fragments = [
        make_passing_object(track=index, label="bicycle", hidden=[(0, start), (end, 9)])
        for index, (start, end) in enumerate(intervals, 1)
    ]
    (trajectory,) = build_trajectories([*fragments, rider], zone=ARMS)
    assert (trajectory.label, trajectory.has_rider) == ("bicycle", True)
    assert len(trajectory.crossings) == 1
    assert find_passages(trajectory, create_layout(zone=ARMS).arms)[-1][:2] == (
        "movement",
        ("a", "b"),
    )


def test_a_rider_and_a_bicycle_that_expire_at_different_times_still_merge():
    bicycle = make_passing_object(0, 10, label="bicycle", hidden=[(6, 99)])
    parked = SyntheticObject([(0, 50, 50), (45, 50, 50)], 3)
    rider = make_passing_object(0, 10, y=190, track=2, **PERSON)
    assert get_counted_labels([bicycle, rider, parked], fps=4) == ["bicycle"]


def test_a_person_who_waits_by_a_parked_bicycle_and_walks_on_is_a_pedestrian():
    bicycle = SyntheticObject([(0, 120, 200), (30, 120, 200)], label="bicycle")
    person = SyntheticObject([(0, 120, 190), (20, 120, 190), (24, 520, 190)], 2, **PERSON)
    assert get_counted_labels([bicycle, person]) == ["person"]


def test_a_rider_who_parks_and_walks_back_is_a_pedestrian_from_then_on():
    bicycle = SyntheticObject([(0, 120, 200), (3, 500, 200), (15, 500, 200)], label="bicycle")
    person = SyntheticObject([(0, 120, 190), (3, 500, 190), (15, 120, 190)], 2, **PERSON)
    counted = {
        t.label: [c.direction for c in t.crossings] for t in build_trajectories([bicycle, person])
    }
    assert counted == {"bicycle": ["right"], "person": ["left"]}


@pytest.mark.parametrize(
    ("path", "size", "expected_count"),
    [
        ([(0, 195, 200), (4, 595, 200)], (50, 55), 1),
        ([(0, 215, 200), (4, 615, 200)], (50, 55), 1),
        ([(0, 235, 200), (4, 635, 200)], (50, 55), 2),
        ([(0, 60, 210), (3, 600, 210)], (50, 55), 2),
        ([(0, 140, 180), (4, 540, 180)], (125, 55), 2),
    ],
    ids=["overlapping tractor", "abutting tractor", "leading", "overtaking", "next lane"],
)
def test_a_tractor_and_its_trailer_are_one_truck(path, size, expected_count):
    trailer = make_passing_object(label="truck", size=(140, 60))
    truck = SyntheticObject(path, 2, "truck", size)
    assert get_counted_labels([trailer, truck]) == ["truck"] * expected_count


def test_replayed_samples_give_the_crossings_and_visits_of_a_new_layout():
    car = SyntheticObject([(1, 25, 200), (5, 500, 200), (9, 100, 250)], jitter=1)
    layout = create_layout("edge:10,0,10,360")
    (stored,) = build_trajectories([car], keep_samples=True)
    (expected,) = process_frames(iterate_frames([car]), layout)
    replayed = replay_trajectory(stored, layout)
    assert len(expected.crossings) == 1
    assert replayed.crossings == expected.crossings
    assert [(v.start, v.end) for v in replayed.visits] == [
        (v.start, v.end) for v in expected.visits
    ]


def test_the_number_of_samples_is_bounded():
    pacing = SyntheticObject([(4 * index, 100 + 400 * (index % 2), 200) for index in range(30)])
    (trajectory,) = build_trajectories([pacing], keep_samples=True)
    assert 128 <= len(trajectory.samples) <= 256
    assert trajectory.samples[[0, -1], 0].tolist() == [0, 116]


def test_a_stream_reports_each_visit_and_crossing_once_and_promptly():
    objects = [
        make_passing_object(label="bicycle"),
        make_passing_object(y=190, track=2, **PERSON),
        SyntheticObject([(0, 300, 280), (8, 300, 280)], 3, jitter=2),
        SyntheticObject([(6, 250, 150), (6.3, 250, 150)], 4, **PERSON),
    ]
    analyzer = IncrementalAnalyzer(create_layout())
    updates = [(time, analyzer.update(each, time)) for each, time in iterate_frames(objects)]
    updates.append((9.0, analyzer.finish()))
    starts = [(t.label, now - v.start) for now, each in updates for t, v in each.started_visits]
    crossings = [(t.label, now - c.time) for now, each in updates for t, c in each.crossings]
    assert [label for label, _ in starts + crossings] == ["bicycle", "person", "bicycle"]
    assert all(0 <= delay <= 1.0 for _, delay in starts + crossings)
    assert sum(len(each.ended_visits) for _, each in updates) == 2
    assert [t for _, each in updates for t in each.finished] == build_trajectories(objects)


@pytest.mark.parametrize("start_time", [3.0, 3.1, 3.2, 3.3, 3.4])
def test_a_waiting_car_that_leaves_within_a_few_frames_crosses_once(start_time):
    car = SyntheticObject([(0, 200, 200), (start_time, 200, 200), (start_time + 0.2, 500, 200)])
    assert get_directions([car], fps=25) == get_directions([make_passing_object()])
