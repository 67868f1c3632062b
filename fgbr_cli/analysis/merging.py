"""Merge the trajectories of riders and tractors into those of their vehicles."""

from dataclasses import replace
from operator import attrgetter

import numpy as np

from fgbr_cli.analysis.attachments import Attachment
from fgbr_cli.analysis.monitors import Crossing, Visit
from fgbr_cli.analysis.tracked_object import TrackedObject, Trajectory
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.settings.classes import LABELS, PERSON


def merge_parts(
    trajectories: dict[TrackedObject, Trajectory], settings: TrajectorySettings
) -> list[Trajectory]:
    """Merge each rider and tractor into the vehicle to which it was attached longest."""
    parts = [each for each in trajectories if each.attachments]
    if not parts:
        return list(trajectories.values())
    objects = set(trajectories)
    merged_into: dict[TrackedObject, TrackedObject] = {}

    def find_root(tracked_object: TrackedObject) -> TrackedObject:
        while tracked_object in merged_into:
            tracked_object = merged_into[tracked_object]
        return tracked_object

    def merge(vehicle: TrackedObject, part: TrackedObject) -> None:
        vehicle, part = find_root(vehicle), find_root(part)
        if vehicle is not part:
            merged_into[part] = vehicle
            trajectories[vehicle] = _merge_trajectories(
                trajectories[vehicle], trajectories.pop(part), settings.rejoin_seconds
            )

    for part in parts:
        vehicles = []
        for vehicle in sorted(
            objects.intersection(part.attachments),
            key=lambda each: (-part.attachments[each].attached_frame_count, each.number),
        ):
            attachment = part.attachments[vehicle]
            if attachment.is_one_object(part.frame_count, settings.attachment):
                vehicles.append(vehicle)
            elif part in trajectories and attachment.is_long_ride(settings.attachment):
                trajectories[part] = _remove_ride(trajectories[part], attachment)
        for vehicle in vehicles:
            first, other = vehicles[0].motion, vehicle.motion
            if vehicle is vehicles[0]:
                merge(vehicle, part)
            elif other.first_time > first.time or other.time < first.first_time:
                merge(vehicles[0], vehicle)  # two fragments of one vehicle's track
    return list(trajectories.values())


def _merge_trajectories(vehicle: Trajectory, part: Trajectory, rejoin_seconds: float) -> Trajectory:
    """Return one trajectory with each crossing and visit of either, once."""
    crossings: list[Crossing] = []
    # Each line's last crossing, and whether it is the part's.
    unpaired: dict[str, tuple[Crossing, bool]] = {}
    tagged = [(each, False) for each in vehicle.crossings]
    tagged += [(each, True) for each in part.crossings]
    for crossing, is_part in sorted(tagged, key=lambda pair: pair[0].time):
        previous, was_part = unpaired.pop(crossing.line, (crossing, is_part))
        if was_part == is_part or previous.direction != crossing.direction:
            crossings.append(crossing)
            unpaired[crossing.line] = crossing, is_part

    visits: list[Visit] = []
    last_visits: dict[str, Visit] = {}
    for visit in sorted((*vehicle.visits, *part.visits), key=attrgetter("start")):
        last = last_visits.get(visit.zone)
        if last is None or visit.start - last.end > rejoin_seconds:
            last_visits[visit.zone] = replace(visit)
            visits.append(last_visits[visit.zone])
            continue
        last.end, last.is_open = max(last.end, visit.end), last.is_open or visit.is_open
        if visit.best_quality > last.best_quality:
            last.best_time, last.best_box = visit.best_time, visit.best_box
            last.best_quality = visit.best_quality

    earlier = min(vehicle, part, key=attrgetter("start_time"))
    later = max(vehicle, part, key=attrgetter("end_time"))
    samples = vehicle.samples
    if samples is not None and part.samples is not None:
        times = part.samples[:, 0]
        before, after = times < vehicle.start_time, times > vehicle.end_time
        samples = np.concatenate([part.samples[before], samples, part.samples[after]])
    return replace(
        vehicle,
        has_moved=vehicle.has_moved or part.has_moved,
        start_time=earlier.start_time,
        first_box=earlier.first_box,
        entered=earlier.entered,
        end_time=later.end_time,
        last_box=later.last_box,
        exited=later.exited,
        tracks=vehicle.tracks + part.tracks,
        crossings=tuple(crossings),
        visits=tuple(visits),
        speed_kmh=part.speed_kmh if vehicle.speed_kmh is None else vehicle.speed_kmh,
        samples=samples,
        has_rider=vehicle.has_rider or part.has_rider or part.label == LABELS[PERSON],
        part_numbers=(*vehicle.part_numbers, part.object_number, *part.part_numbers),
    )


def _remove_ride(person: Trajectory, ride: Attachment) -> Trajectory:
    """Drop what a person who also walks did while riding, as the two-wheeler reports it."""
    start, end = ride.start_time, ride.end_time
    return replace(
        person,
        crossings=tuple(each for each in person.crossings if not start <= each.time <= end),
        visits=tuple(each for each in person.visits if not start <= each.start <= each.end < end),
    )
