"""The frames of a series of RT Image or X-ray objects, one at a time in acquisition order."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from isowatch.errors import InputError
from isowatch.formats.dicom import naming_damage, read_dicom, text
from isowatch.formats.frame_header import KvAngle, View, clocks_s, delays_s, number, views_of
from isowatch.formats.frame_pixels import PixelSource, Response
from isowatch.formats.header import is_portal_image
from isowatch.geometry.projection import Frame

_FEWEST_DISTINCT_TIMES = 0.9  # a coarser clock can order frames, but not time them


class NamedFile(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path: ...


@dataclass(frozen=True)
class StoredFrame:
    """All about a frame but its pixels."""

    index: int  # from 0, in acquisition order
    name: str  # of its file
    sop_uid: str
    instance_number: float | None
    frame_number: int  # from 1, within its file
    time_s: float | None
    couch_deg: float
    view: View
    response: Response
    source: PixelSource

    @property
    def path(self) -> Path:
        return self.source.path

    def read(self) -> Frame:
        """Raises InputError for pixels that are cut short or cannot be decoded."""
        intensity = self.response.intensity(self.source.read(self.frame_number - 1))
        return Frame(self.view.turn.apply(intensity), self.view.geometry, self.time_s)

    def inverted(self) -> "StoredFrame":
        return replace(self, response=replace(self.response, rises=not self.response.rises))

    def upside_down(self) -> "StoredFrame":
        """As if the patient had lain the other way along the couch."""
        view, geometry = self.view, self.view.geometry
        if geometry is None:
            return replace(self, view=replace(view, turn=view.turn.upside_down()))
        position = ("HF" if geometry.feet_first else "FF") + (view.patient_position or "HFS")[2:]
        geometry = replace(geometry, patient_position=position)
        return replace(self, view=replace(view, geometry=geometry))

    def with_other_polarity(self) -> "StoredFrame | None":
        """None where the header declares it."""
        return None if self.response.declared else self.inverted()

    def feet_first(self) -> "StoredFrame | None":
        """None where the header says how the patient lay."""
        return None if self.view.patient_position else self.upside_down()


@dataclass(frozen=True)
class BadFile:
    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


class FrameSeries:
    """Reads the headers at once. Iterating reads each frame's pixels when its turn comes.

    A file that cannot be read goes into `bad_files`, and the other frames keep their indices.
    """

    def __init__(self, files: Iterable[NamedFile], kv_angle: KvAngle = "source") -> None:
        self.bad_files: list[BadFile] = []
        self.portal_images = 0
        self.notes: list[str] = []  # on how the frames were read, for the result
        self.doubt: str | None = None  # how the frames contradict their headers
        objects = []
        for file in files:
            try:
                if found := _open(file, kv_angle):
                    objects.append(found)
                else:
                    self.portal_images += 1
            except InputError as error:
                self.bad_files.append(BadFile(file.name, str(error)))
        self.frames = _in_order(objects)

    def __len__(self) -> int:
        return len(self.frames)

    def __iter__(self) -> Iterator[tuple[StoredFrame, Frame]]:
        for stored in self.frames:
            try:
                frame = stored.read()
            except InputError as error:
                self.leave_out(stored, error)
            else:
                yield stored, frame

    def leave_out(self, stored: StoredFrame, error: InputError) -> None:
        """The frames of one file that fail alike are named once."""
        if (bad := BadFile(stored.name, str(error))) not in self.bad_files[-1:]:
            self.bad_files.append(bad)


@dataclass(frozen=True)
class _Object:
    frames: list[StoredFrame]  # timed from the first
    clocks_s: tuple[float | None, float | None]


def _open(file: NamedFile, kv_angle: KvAngle) -> _Object | None:
    """None for an MV image."""
    dataset = read_dicom(file.path, defer_bytes=1024)
    with naming_damage():
        if is_portal_image(dataset):
            return None
        source, response = PixelSource.of(dataset, file.path), Response.of(dataset)
        delays = delays_s(dataset, source.frames)
        shared = file.name, text(dataset, "SOPInstanceUID"), number("InstanceNumber", dataset)
        couch_deg = ((number("PatientSupportAngle", dataset) or 0.0) + 180) % 360 - 180
        frames = [
            StoredFrame(
                0, *shared, at + 1, delays[at] if delays else None, couch_deg, v, response, source
            )
            for at, v in enumerate(views_of(dataset, source.frames, kv_angle))
        ]
        return _Object(frames, clocks_s(dataset))


def _in_order(objects: Sequence[_Object]) -> list[StoredFrame]:
    """By the clock that tells the most objects apart, and then by instance number."""
    readings = [[o.clocks_s[clock] for o in objects] for clock in range(2)]
    whole = [[s for s in clock if s is not None] for clock in readings if None not in clock]
    starts_s = max(whole, key=lambda clock: len(set(clock)), default=[0.0] * len(objects))
    timed = len(set(starts_s)) >= _FEWEST_DISTINCT_TIMES * len(objects)
    timed &= bool(whole) or any(len(o.frames) > 1 for o in objects)
    ordered = sorted(
        zip(starts_s, (o.frames for o in objects), strict=True),
        key=lambda pair: (pair[0], pair[1][0].instance_number or 0, pair[1][0].sop_uid),
    )
    frames: list[StoredFrame] = []
    for start_s, members in ordered:
        for frame in members:
            time_s = start_s + frame.time_s if timed and frame.time_s is not None else None
            frames.append(replace(frame, index=len(frames), time_s=time_s))
    return frames
