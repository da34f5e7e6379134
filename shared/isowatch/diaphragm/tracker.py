"""Following both domes through a scan. Each answer rests on that frame and earlier ones only."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from isowatch.diaphragm.association import Expectation, choose, deviations_mm
from isowatch.diaphragm.dome import SIDES, Arc, Dome, Side
from isowatch.diaphragm.limits import Limits, RegionOfInterest
from isowatch.diaphragm.motion import HEIGHT_READINGS, Heights, Place, Viewpoint
from isowatch.diaphragm.segmenter import Segmentation, Segmenter, Sighting
from isowatch.diaphragm.view import geometry_of
from isowatch.geometry.projection import Frame

USUAL_STEP_S = 0.18
USUAL_DEG_PER_S = 6.0
JUMP_STEP_S = 0.3  # the limit holds for frames up to this far apart, and then grows with the time
CONFIRMING_FRAMES = 3
STRONG_SCORE = 0.75
OVERRULING_FRAMES = 3  # so many strong sightings in a row outweigh a history that rejects them
SIDEWAYS_SLACK_MM = 20.0  # the apex of a flat dome slides this far with no motion
SURPRISE = 3.0  # standard deviations
LASTING_ERROR = 2.5  # a sideways error lasts for several frames, so each counts for less


@dataclass(frozen=True)
class Event:
    kind: Literal["lost", "jump"]
    side: Side
    index: int
    time_s: float | None
    size_mm: float | None = None  # of a jump, positive towards the head
    sideways_mm: float | None = None
    frames: int | None = None  # in a row in which a lost dome should have been in view


@dataclass(frozen=True)
class TrackedFrame:
    index: int
    time_s: float | None  # from the first frame
    angle_deg: float | None
    view: Viewpoint
    right: Dome | None
    left: Dome | None
    events: tuple[Event, ...] = ()
    shape: tuple[int, ...] = ()
    is_blank: bool = False

    def dome(self, side: Side) -> Dome | None:
        return self.right if side == "right" else self.left


@dataclass
class Track:
    place: Place
    arc: Arc | None = None  # as last found
    z_mm: float = 0.0
    found: int = 0  # frames
    unseen_s: float = 0.0  # since it was last found
    missed: int = 0  # frames since then in which it should have been in view
    overruled: int = 0  # frames in a row with a strong sighting that was not taken
    overruled_s: float = 0.0
    strays: int = 0  # sightings in a row that lay far to one side


@dataclass
class TrackerState:
    """All that a tracker remembers. Its size is fixed."""

    tracks: list[Track] = field(default_factory=lambda: [Track(Place.unknown(n)) for n in (0, 1)])
    heights: Heights = field(default_factory=Heights)
    next_index: int = 0
    start_s: float | None = None
    time_s: float | None = None
    angle_deg: float | None = None


class Tracker:
    """For one scan: call `update` with each frame as it comes."""

    def __init__(
        self,
        segmenter: Segmenter | None = None,
        limits: Limits | None = None,
        region: RegionOfInterest | None = None,
        state: TrackerState | None = None,
    ) -> None:
        self.segmenter = segmenter or Segmenter()
        self.limits = limits or Limits()
        self.region = region or RegionOfInterest()
        self.state = state or TrackerState()

    def update(self, frame: Frame, index: int | None = None) -> TrackedFrame:
        """Raises InputError, and changes nothing, for a frame of an impossible size."""
        state, segmentation = self.state, self.segmenter.segment(frame)
        index = state.next_index if index is None else index
        geometry = geometry_of(frame)
        view = Viewpoint(geometry.head_up().angle_deg, geometry.sad_mm)
        state.start_s = frame.time_s if state.start_s is None else state.start_s
        time_s = None if frame.time_s is None else frame.time_s - (state.start_s or 0.0)
        step_s = self._advance(index, time_s, view)
        allowed = [s for s in segmentation.sightings if self.region.holds(_dome(s.arc, frame))]
        known = [t.found > 0 and t.overruled < OVERRULING_FRAMES - 1 for t in state.tracks]
        expected = Expectation.of([t.place for t in state.tracks], state.heights, view, known)
        chosen = choose(allowed, expected, view)

        events = []
        for side, track, sighting in zip(SIDES, state.tracks, chosen, strict=True):
            jump_mm = self._take(track, sighting, view) if sighting else None
            if sighting and jump_mm and segmentation.shows(sighting.arc.u_mm, sighting.arc.v_mm):
                events.append(Event("jump", side, index, time_s, *jump_mm))
            doubted = not sighting and any(
                s.side == side and s.score > STRONG_SCORE for s in allowed
            )
            track.overruled = track.overruled + 1 if doubted else 0
            track.overruled_s = track.overruled_s + step_s if doubted else 0.0
        domes = []
        for side, track, sighting in zip(SIDES, state.tracks, chosen, strict=True):
            dome = self._answer(side, sighting, frame, view, segmentation)
            if dome and dome.predicted:
                track.missed += 1
                if track.missed == self.limits.lost_frames:
                    events.append(Event("lost", side, index, time_s, frames=track.missed))
                if not self._can_predict(track):
                    dome = None
            domes.append(dome)
        right, left = domes
        return TrackedFrame(
            index,
            time_s,
            frame.angle_deg,
            view,
            right,
            left,
            tuple(events),
            frame.intensity.shape,
            segmentation.is_blank,
        )

    def in_hindsight(self, tracked: TrackedFrame) -> TrackedFrame:
        """With `patient_z_mm` from all that is now known of how deep each dome lies."""
        right, left = (
            replace(dome, patient_z_mm=dome.z_mm / track.place.scale(tracked.view))
            if dome and dome.z_mm is not None
            else dome
            for dome, track in zip((tracked.right, tracked.left), self.state.tracks, strict=True)
        )
        return replace(tracked, right=right, left=left)

    def _advance(self, index: int, time_s: float | None, view: Viewpoint) -> float:
        state, turn_deg = self.state, 0.0
        if view.angle_deg is not None and state.angle_deg is not None:
            turn_deg = abs((view.angle_deg - state.angle_deg + 180) % 360 - 180)
        step_s = 0.0 if time_s is None or state.time_s is None else abs(time_s - state.time_s)
        if not step_s > 0:
            steps = max(index + 1 - state.next_index, 1)
            step_s = max(steps * USUAL_STEP_S, turn_deg / USUAL_DEG_PER_S)
        state.heights.advance(step_s)
        for track in state.tracks:
            track.place.advance(turn_deg, step_s)
            track.unseen_s += step_s
        state.next_index, state.time_s, state.angle_deg = index + 1, time_s, view.angle_deg
        return step_s

    def _take(
        self, track: Track, sighting: Sighting, view: Viewpoint
    ) -> tuple[float, float] | None:
        """Learn from the sighting. If it is a jump, returns how far headwards and sideways."""
        number, arc, heights = SIDES.index(sighting.side), sighting.arc, self.state.heights
        error_u_mm, error_v_mm = deviations_mm(sighting)
        limit_mm = self.limits.jump_mm * max(1, (track.unseen_s - track.overruled_s) / JUMP_STEP_S)
        up_mm = arc.v_mm / track.place.scale(view) - track.z_mm
        reading, aside_mm = track.place.reading(view), arc.u_mm - track.place.u_mm(view)
        spread_mm = np.sqrt(track.place.belief.spread(reading) + error_u_mm**2)
        is_stray = abs(aside_mm) > max(SURPRISE * spread_mm, SIDEWAYS_SLACK_MM)
        track.strays = track.strays + 1 + track.overruled if is_stray else 0
        if has_shifted := track.strays >= OVERRULING_FRAMES:
            track.place.allow_shift(aside_mm)
            track.strays = 0
        if has_shifted or not is_stray:
            track.place.belief.correct(reading, aside_mm, LASTING_ERROR * error_u_mm)

        z_mm = arc.v_mm / track.place.scale(view)
        reading, miss_mm = HEIGHT_READINGS[number], z_mm - heights.z_mm[number]
        if abs(miss_mm) > SURPRISE * np.sqrt(heights.belief.spread(reading) + error_v_mm**2):
            heights.allow_shift(number, miss_mm)
        heights.belief.correct(reading, miss_mm, error_v_mm)

        is_jump = abs(up_mm) > limit_mm or (has_shifted and abs(aside_mm) > limit_mm)
        is_jump &= track.found >= CONFIRMING_FRAMES
        track.arc, track.z_mm, track.found = arc, z_mm, track.found + 1
        track.unseen_s, track.missed = 0.0, 0
        return (float(up_mm), float(aside_mm)) if is_jump else None

    def _answer(
        self,
        side: Side,
        sighting: Sighting | None,
        frame: Frame,
        view: Viewpoint,
        segmentation: Segmentation,
    ) -> Dome | None:
        """None where the dome is unknown, or out of view."""
        number = SIDES.index(side)
        track, z_mm = self.state.tracks[number], float(self.state.heights.z_mm[number])
        if track.arc is None or (sighting is None and track.found < CONFIRMING_FRAMES):
            return None
        arc = track.arc.moved_to(track.place.u_mm(view), z_mm * track.place.scale(view))
        dome = _dome(arc, frame)
        if not (segmentation.shows(arc.u_mm, arc.v_mm) and self.region.holds(dome)):
            return None
        return replace(
            dome,
            predicted=sighting is None,
            confidence=sighting.score if sighting else 0.0,
            patient_z_mm=z_mm if frame.geometry else None,
        )

    def _can_predict(self, track: Track) -> bool:
        """For a while after it was found, or for as long as the other dome shows the breath."""
        return min(other.unseen_s for other in self.state.tracks) <= self.limits.predict_s and (
            track.unseen_s <= 4 * self.limits.predict_s
        )


def _dome(arc: Arc, frame: Frame) -> Dome:
    dome = Dome.of(arc, geometry_of(frame), frame.intensity.shape)
    return dome if frame.geometry else replace(dome, z_mm=None)
