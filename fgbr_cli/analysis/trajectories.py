"""Turn a stream of tracked boxes into one `Trajectory` for each object, in bounded memory."""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count

from fgbr_cli.analysis.attachments import Attachment, is_coupled, is_riding
from fgbr_cli.analysis.merging import merge_parts
from fgbr_cli.analysis.motion import Box
from fgbr_cli.analysis.tracked_object import TrackedObject, Trajectory
from fgbr_cli.scene.layout import SceneLayout
from fgbr_cli.settings.analysis import TrajectorySettings
from fgbr_cli.settings.classes import CLASS_GROUPS, LABELS, PERSON, TWO_WHEELERS
from fgbr_cli.structures import NO_TRACK, Detections

_TRUCK = LABELS.index("truck")
_EXPIRY_INTERVAL = 1.0  # seconds between checks for expired objects
_MAX_ID_COLLISIONS = 3  # frames with one id on several boxes, before that id is ignored
_CLASS_MISMATCH_COST = 0.5  # sizes added to the distance between, say, a person and a car


class TrajectoryBuilder:
    """Follows tracked boxes through one continuous segment of one camera's video.

    Args:
        layout: The lines, zones and ground plane.
        settings: The counting rules.
        object_numbers: The source of `Trajectory.object_number`, which builders may share.
    """

    def __init__(
        self,
        layout: SceneLayout,
        settings: TrajectorySettings | None = None,
        object_numbers: Iterator[int] | None = None,
    ) -> None:
        self._layout = layout
        self._settings = settings or TrajectorySettings()
        self._object_numbers = object_numbers or count(1)
        self._objects: list[TrackedObject] = []
        self._objects_by_track: dict[int, TrackedObject] = {}
        self._collision_counts: Counter[int] = Counter()  # frames with an id on several boxes
        self._ignored_ids = {NO_TRACK}
        self._frame_index = 0
        self._time = self._expiry_time = -math.inf
        self.start_recording("")

    def start_recording(
        self, recording_key: str, *, uses_final_label: bool = True, estimates_speed: bool = True
    ) -> None:
        """Describe the recording that the next frames belong to.

        Args:
            recording_key: Identifies the recording in each `Trajectory.object_id`.
            uses_final_label: A track's last label is its best, as in a `Pipeline`'s results.
                Otherwise its frames vote.
            estimates_speed: Give speeds where the layout has a ground plane.
        """
        self._recording_key = recording_key
        self._uses_final_label, self._estimates_speed = uses_final_label, estimates_speed

    def reset_track_ids(self) -> None:
        """Declare that the next frame starts a file whose track ids are unrelated to the last's."""
        self._objects_by_track, self._collision_counts = {}, Counter()
        self._ignored_ids = {NO_TRACK}
        for tracked_object in self._objects:
            tracked_object.track_id = NO_TRACK

    def update(
        self, detections: Detections, time: float, frame_number: int | None = None
    ) -> list[Trajectory]:
        """Add one frame at `time` seconds, and return the trajectories that have ended."""
        finished = self._expire(time) if time - self._expiry_time >= _EXPIRY_INTERVAL else []
        self._time = time
        self._frame_index = frame_index = self._frame_index + 1
        if not (track_ids := detections.tracks.tolist()):
            return finished
        labels = detections.labels.tolist()
        rows = list(
            zip(
                track_ids,
                detections.boxes.tolist(),
                labels,
                detections.scores.tolist(),
                detections.interpolated.tolist(),
                detections.colors.tolist(),
                strict=True,
            )
        )
        present_ids = set(track_ids)
        if len(present_ids) < len(track_ids) or not present_ids.isdisjoint(self._ignored_ids):
            invalid_ids = self._find_colliding_ids(track_ids) | self._ignored_ids
            rows = [row for row in rows if row[0] not in invalid_ids]
        objects_by_track = self._objects_by_track
        if not present_ids <= objects_by_track.keys():
            new_tracks = [row[:3] for row in rows if row[0] not in objects_by_track]
            self._reassociate(new_tracks, present_ids)
            self._create_objects(new_tracks, frame_number or frame_index)
        for track_id, box, label, score, interpolated, colors in rows:
            tracked_object = objects_by_track[track_id]
            tracked_object.update(box, time, frame_index, label, score, interpolated)
            if colors[0] or colors[1]:
                tracked_object.colors = colors
        if labels.count(_TRUCK) > 1:
            trucks = [objects_by_track[row[0]] for row in rows if row[2] == _TRUCK]
            self._update_attachments(trucks, trucks, is_rider=False)
        if PERSON in labels and not set(labels).isdisjoint(TWO_WHEELERS):
            people = [objects_by_track[row[0]] for row in rows if row[2] == PERSON]
            two_wheelers = [objects_by_track[row[0]] for row in rows if row[2] in TWO_WHEELERS]
            self._update_attachments(people, two_wheelers, is_rider=True)
        return finished

    def mark_camera_motion(self) -> None:
        """Declare that the camera was moving in the last frame, which no speed may then use."""
        for tracked_object in self._objects:
            start, _ = tracked_object.camera_motion or (self._time, self._time)
            tracked_object.camera_motion = start, self._time

    def get_active_trajectories(self) -> list[Trajectory]:
        """Return what is known of the trajectories that have not ended, without speeds."""
        snapshots = {each: each.take_snapshot(self._time) for each in self._objects}
        return merge_parts(snapshots, self._settings)

    def finish(self) -> list[Trajectory]:
        """End the segment, and return the remaining trajectories. The builder may be reused."""
        finished = self._finish_objects(self._objects)
        self._objects, self._frame_index = [], 0
        self.reset_track_ids()
        return finished

    def _finish_objects(self, objects: Sequence[TrackedObject]) -> list[Trajectory]:
        finished = {each: each.finish(each.frame_index < self._frame_index) for each in objects}
        return merge_parts(finished, self._settings)

    def _expire(self, time: float) -> list[Trajectory]:
        self._expiry_time, settings = time, self._settings
        max_age_seconds, last_index = (
            settings.max_age_seconds,
            self._frame_index - settings.max_age_frames,
        )
        expired = {
            each
            for each in self._objects
            if time - each.motion.time > max_age_seconds and each.frame_index <= last_index
        }
        if not expired:
            return []
        # A part and its vehicle end together, so that they can be merged.
        links = [
            {part, vehicle}
            for part in self._objects
            if part.attachments
            for vehicle, attachment in part.attachments.items()
            if attachment.is_one_object(part.frame_count, settings.attachment)
            or attachment.is_long_ride(settings.attachment)
        ]
        while blocked := [link for link in links if len(link & expired) == 1]:
            expired.difference_update(*blocked)
        finished = self._finish_objects([each for each in self._objects if each in expired])
        self._remove_objects(expired)
        return finished

    def _remove_objects(self, objects: set[TrackedObject]) -> None:
        self._objects = [each for each in self._objects if each not in objects]
        for tracked_object in objects:
            self._objects_by_track.pop(tracked_object.track_id, None)
        for part in self._objects:
            for vehicle in objects.intersection(part.attachments) if part.attachments else ():
                del part.attachments[vehicle]

    def _find_colliding_ids(self, track_ids: list[int]) -> set[int]:
        """Some trackers give all their unconfirmed boxes one id, which then jumps about."""
        box_counts = Counter(track_ids)
        colliding_ids = {each for each in box_counts if box_counts[each] > 1} - self._ignored_ids
        self._collision_counts.update(colliding_ids)
        for track_id in colliding_ids:
            if self._collision_counts[track_id] >= _MAX_ID_COLLISIONS:
                self._ignored_ids.add(track_id)
                if track_id in self._objects_by_track:
                    self._remove_objects({self._objects_by_track[track_id]})
        return colliding_ids

    def _reassociate(self, new_tracks: list[tuple[int, Box, int]], present_ids: set[int]) -> None:
        """Give each new track id to the lost object that it continues, if there is one."""
        candidates = []
        for tracked_object in self._objects:
            if tracked_object.track_id != NO_TRACK and tracked_object.track_id in present_ids:
                continue
            if radius := self._get_reassociation_radius(tracked_object):
                class_group = CLASS_GROUPS[tracked_object.label]
                for track_id, box, label in new_tracks:
                    distance = tracked_object.motion.get_prediction_error(box, self._time)
                    distance += _CLASS_MISMATCH_COST * (CLASS_GROUPS[label] != class_group)
                    if distance <= radius:
                        candidates.append((distance, track_id, box, tracked_object))
        matched = set()
        for _, track_id, box, tracked_object in sorted(candidates, key=lambda each: each[0]):
            if track_id not in self._objects_by_track and tracked_object not in matched:
                matched.add(tracked_object)
                tracked_object.motion.ignore_jump(box)
                self._objects_by_track.pop(tracked_object.track_id, None)
                self._assign_track(track_id, tracked_object)

    def _get_reassociation_radius(self, tracked_object: TrackedObject) -> float:
        settings, motion = self._settings, tracked_object.motion
        age = self._time - motion.time
        if tracked_object.track_id == NO_TRACK and age <= settings.handover_seconds:
            return settings.handover_radius
        if motion.is_stationary:
            return settings.motion.stationary_radius
        # Where an object exits, a new track is more often another object that enters.
        if age <= settings.reassociation_seconds and not motion.is_exiting():
            return settings.reassociation_radius
        return 0.0

    def _create_objects(self, new_tracks: list[tuple[int, Box, int]], frame_number: int) -> None:
        for track_id, box, _ in new_tracks:
            if track_id not in self._objects_by_track:
                # Saved boxes have one decimal, so a video and its detections give the same id.
                identity = self._recording_key, frame_number, [round(10 * x) for x in box], track_id
                digest = hashlib.blake2b(ascii(identity).encode(), digest_size=6).hexdigest()
                tracked_object = TrackedObject(
                    next(self._object_numbers),
                    f"obj-{digest}",
                    box,
                    self._time,
                    self._frame_index > 1,
                    self._layout,
                    self._settings,
                )
                self._objects.append(tracked_object)
                self._assign_track(track_id, tracked_object)

    def _assign_track(self, track_id: int, tracked_object: TrackedObject) -> None:
        tracked_object.start_track(track_id, self._time, self._uses_final_label)
        tracked_object.estimates_speed &= self._estimates_speed
        self._objects_by_track[track_id] = tracked_object

    def _update_attachments(
        self, parts: list[TrackedObject], vehicles: list[TrackedObject], is_rider: bool
    ) -> None:
        settings, time = self._settings.attachment, self._time
        for part in parts:
            for vehicle in vehicles:
                boxes = part.motion.box, vehicle.motion.box
                is_attached = is_riding(*boxes) if is_rider else is_coupled(*boxes, settings)
                if attachment := part.attachments.get(vehicle):
                    attachment.shared_frame_count += 1
                elif is_attached:
                    shared_count = min(part.frame_count, vehicle.frame_count)
                    attachment = Attachment(is_rider, time, boxes, time, boxes, shared_count)
                    part.attachments[vehicle] = attachment
                if attachment and is_attached:
                    attachment.add_attached_frame(*boxes, time)
