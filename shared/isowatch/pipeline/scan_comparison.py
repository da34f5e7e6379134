"""The slow part of the chart checks: reading a scan and its planning CT, and registering them."""

import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from isowatch import __version__
from isowatch.chart.objects import PatientRecord, Plan, Scan
from isowatch.checks.images import ImageMeasurement, Reference, measure_images
from isowatch.checks.protocol import Protocol
from isowatch.errors import InputError
from isowatch.formats.ct_scan import read_ct_series
from isowatch.formats.dicom import read_dicom
from isowatch.formats.inventory import DicomFile
from isowatch.formats.structures import read_markers, read_targets
from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Vector, Volume
from isowatch.keys import key_of
from isowatch.models import StoredModel
from isowatch.pipeline.region import labeller_of
from isowatch.region.spans import region_at

Value = TypeVar("Value")

BEGUN = "begun"  # in the cache, how often a measurement was begun and never ended
_MOST_CRASHES = 2

_adapter: Callable[[type], TypeAdapter[Any]] = lru_cache(TypeAdapter)


class Cache(typing.Protocol):
    """JSON values by the fingerprint of their inputs. A dict will do."""

    def get(self, fingerprint: str, /) -> Any: ...

    def __setitem__(self, fingerprint: str, found: Any, /) -> None: ...


@dataclass(frozen=True)
class PlannedSite:
    region: Region | None = None  # of the planning CT, at the isocentre
    has_markers: bool = False


@dataclass(frozen=True, eq=False)
class PlanImage:
    """The files that a plan's isocentre is checked against."""

    ct: Scan
    structures: DicomFile | None
    isocentre_mm: Vector
    target_rois: tuple[int, ...]

    @classmethod
    def of(
        cls, plan: Plan | None, isocentre_mm: Vector | None, record: PatientRecord
    ) -> "PlanImage | str":
        """Or what is lacking."""
        if plan is None:
            return "The plan has not come, or cannot be told."
        if isocentre_mm is None:
            return "The plan has no isocentre."
        structures = record.structure_sets.get(plan.structure_set_uid)
        if structures is None and plan.structure_set_uid:
            # Without its targets and markers the plan would be held to another protocol.
            return record.faults.get(
                plan.structure_set_uid, "The plan's structure set has not come."
            )
        if (ct := record.reference_of(plan)) is None:
            return "The planning CT has not come."
        if any(source.broke_off for source in ct.sources):
            return "The transfer of the planning CT has not finished."
        return cls(
            ct, structures.origin.file if structures else None, isocentre_mm, plan.target_rois
        )

    @property
    def files(self) -> list[DicomFile]:
        return [*self.ct.files, *filter(None, [self.structures])]

    @property
    def key(self) -> str:
        return key_of([file.digest for file in self.files], self.isocentre_mm, self.target_rois)

    def load(self) -> Reference:
        return _reference(
            _series_paths(self.ct),
            self.structures and self.structures.path,
            self.isocentre_mm,
            self.target_rois,
        )


class Comparer:
    """Each answer is computed once for its inputs. A failure is an answer that says why."""

    def __init__(self, cache: Cache, region_model: StoredModel | None) -> None:
        self._cache, self._region_model = cache, region_model
        self._known: dict[str, Any] = {}

    @property
    def model_description(self) -> dict[str, str] | None:
        model = self._region_model
        return {"name": model.name, "version": model.version} if model else None

    def planned_site(self, image: PlanImage) -> PlannedSite:
        def label() -> PlannedSite:
            reference, z_mm = image.load(), image.isocentre_mm[2]
            spans = (
                labeller_of(self._region_model).label(reference.volume).spans
                if self._region_model
                else ()
            )
            return PlannedSite(region_at(spans, z_mm), bool(reference.markers_mm))

        model = self._region_model and self._region_model.version
        return self._once(key_of("site", image.key, model), label, lambda _cause: PlannedSite())

    def measure(
        self, image: PlanImage, scan: Scan, match: NDArray[np.float64] | None, protocol: Protocol
    ) -> ImageMeasurement:
        def register() -> ImageMeasurement:
            return measure_images(image.load(), load_scan(scan), match, protocol, scan.isocentre_mm)

        rows = None if match is None else match.round(4).tolist()
        digests = [file.digest for file in scan.files]
        key = key_of("images", image.key, digests, rows, scan.isocentre_mm, protocol.matched)
        return self._once(key, register, lambda cause: ImageMeasurement(obstacle=cause))

    def _once(
        self, key: str, compute: Callable[[], Value], failed: Callable[[str], Value]
    ) -> Value:
        key = key_of(key, __version__)
        if key not in self._known:
            self._known[key] = self._fetch(key, compute, failed)
        value: Value = self._known[key]
        return value

    def _fetch(
        self, key: str, compute: Callable[[], Value], failed: Callable[[str], Value]
    ) -> Value:
        adapter: TypeAdapter[Value] = _adapter(type(failed("")))
        stored = self._cache.get(key) or {BEGUN: 0}
        if BEGUN not in stored:
            return adapter.validate_python(stored)
        if stored[BEGUN] >= _MOST_CRASHES:
            return failed("Comparing the images crashed the worker, or ran past its time limit.")
        # This stands only if the process dies, and then keeps the one scan from killing the next.
        self._cache[key] = {BEGUN: stored[BEGUN] + 1}
        try:
            value = compute()
            stored = adapter.dump_python(value, mode="json")
        except FileNotFoundError:
            return failed("The scan or its planning CT is no longer kept. Send it again.")
        except OSError:
            raise  # the disk's fault, which passes
        except InputError as error:
            return failed(str(error))
        except Exception as error:  # one scan must not cost the patient's other fractions
            return failed(f"The comparison stopped with {type(error).__name__}: {error}")
        finally:
            self._cache[key] = stored
        return value


def load_scan(scan: Scan) -> Volume:
    return _mean_volume(_series_paths(scan))


def _series_paths(scan: Scan) -> tuple[tuple[Path, ...], ...]:
    """A maximum-intensity image is no phase, and would thicken whatever moves."""
    phases = [s for s in scan.sources if "mip" not in s.header.description.lower().split()]
    return tuple(tuple(file.path for file in source.files) for source in phases or scan.sources)


@lru_cache(maxsize=2)
def _reference(
    ct: tuple[tuple[Path, ...], ...],
    structures: Path | None,
    isocentre_mm: Vector,
    target_rois: tuple[int, ...],
) -> Reference:
    try:
        volume = _read_mean(ct, max_missing_share=0.1)
    except InputError as error:
        raise InputError(f"The planning CT cannot be used. {error}") from error
    if structures is None:
        return Reference(volume, isocentre_mm)
    dataset = read_dicom(structures)
    return Reference(
        volume, isocentre_mm, read_targets(dataset, target_rois), read_markers(dataset)
    )


@lru_cache(maxsize=2)  # the pictures are drawn right after the registration
def _mean_volume(series: tuple[tuple[Path, ...], ...]) -> Volume:
    return _read_mean(series, max_missing_share=1 / 3)


def _read_mean(series: Sequence[Sequence[Path]], max_missing_share: float) -> Volume:
    """A 4D scan is matched by the mean of its phases."""
    phases = []
    for scan in (scan for paths in series for scan in read_ct_series(paths)):
        if scan.missing_slices > max_missing_share * (scan.missing_slices + len(scan.slices)):
            raise InputError(scan.faults[-1])
        phases.append(scan.volume)
    first = max(phases, key=lambda phase: phase.hu.size)
    alike = [p.hu for p in phases if (p.hu.shape, p.origin_mm) == (first.hu.shape, first.origin_mm)]
    if len(alike) == 1:
        return first
    total = sum(alike, start=np.zeros(first.hu.shape, np.int32))
    return replace(first, hu=(total // len(alike)).astype(np.int16))
