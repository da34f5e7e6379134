"""Days in a department with three machines, made of the normal and the error stories."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd

from isowatch.formats.tables import write_table
from isowatch.geometry.anatomy import Region
from isowatch.geometry.couch import ANGLE_NAMES, AXIS_NAMES
from isowatch.simulate import error_stories as errors
from isowatch.simulate import normal_stories as normal
from isowatch.simulate.treatment import MINUTE, Treatment

MACHINES = ("LINAC1", "LINAC2", "LINAC3")
QA_PREFIX = "QA-"
DEMO_PREFIX = "DEMO-"
# What the config must say for the stories to be read as they are meant.
CONFIG = {
    "checks": {"qa_patients": [f"{QA_PREFIX}*"]},
    "protocols": [{"name": "weekly", "plan_label": normal.WEEKLY_LABEL, "imaging": "weekly"}],
}

_HEAD, _CHEST, _PELVIS = Region.HEAD_NECK, Region.THORAX_ABDOMEN, Region.PELVIS


@dataclass(frozen=True)
class Story:
    tell: Callable[[Treatment, Sequence[datetime]], object]
    region: Region
    position: str = "HFS"
    fewest_fractions: int = 3

    @property
    def name(self) -> str:
        return self.tell.__name__.replace("_", " ")

    def play(
        self, patient_id: str, machine: str, times: Sequence[datetime], seed: int, voxel_mm: float
    ) -> Treatment:
        patient_id = QA_PREFIX * (self.tell is normal.morning_qa) + patient_id
        rng = np.random.default_rng([seed, *patient_id.encode()])
        treatment = Treatment(
            patient_id, self.region, machine, rng, times[0], voxel_mm, self.position
        )
        self.tell(treatment, times)
        return treatment


ONE_OF_EACH_ERROR = (
    Story(errors.one_vertebra_off, _CHEST),
    Story(errors.couch_not_moved, _PELVIS),
    Story(errors.wrong_patient, _CHEST),
    Story(errors.wrong_site, _HEAD),
    Story(errors.wrong_side, _CHEST),
    Story(errors.large_correction, _PELVIS, "HFP"),
    Story(errors.weight_loss, _PELVIS),
    Story(errors.deeper_breathing, _CHEST),
    Story(errors.not_imaged, _HEAD),
)
ERRORS = (
    *ONE_OF_EACH_ERROR,
    Story(errors.poor_match, _PELVIS, "FFS"),
    Story(errors.moved_before_the_beam, _HEAD),
    Story(errors.other_plan_treated, _PELVIS),
    Story(errors.superseded_plan, _HEAD),
    Story(errors.wrong_birth_date, _CHEST),
    Story(errors.phantom_under_a_clinical_plan, _PELVIS),
    Story(errors.wrong_skin_marks, _PELVIS, fewest_fractions=4),
    Story(errors.shallow_breath_hold, _CHEST),
    Story(errors.worsening_weight_loss, _PELVIS),
    Story(errors.not_matched, _PELVIS),
    Story(errors.slices_lost, _CHEST),
    Story(errors.one_fraction_too_many, _HEAD),
    Story(errors.never_continued, _PELVIS),
)
ORDINARY = (
    Story(normal.ordinary, _PELVIS),
    Story(normal.ordinary, _HEAD),
    Story(normal.ordinary, _CHEST),
    Story(normal.ordinary, _PELVIS, "HFP"),
    Story(normal.ordinary, _PELVIS, "FFS"),
)
UNUSUAL = (
    Story(normal.corrected_before_the_beam, _CHEST),
    Story(normal.kv_pair, _PELVIS),
    Story(normal.free_breathing, _CHEST),
    Story(normal.offline_review, _HEAD),
    Story(normal.verified, _HEAD),
    Story(normal.four_dimensional, _CHEST),
    Story(normal.breath_hold, _CHEST),
    Story(normal.twice_a_day, _HEAD),
    Story(normal.over_midnight, _PELVIS),
    Story(normal.two_plans, _PELVIS),
    Story(normal.two_isocentres, _CHEST),
    Story(normal.interrupted, _PELVIS),
    Story(normal.replan, _HEAD),
    Story(normal.adapted_daily, _PELVIS),
    Story(normal.private_registration, _PELVIS),
    Story(normal.no_records, _PELVIS, "FFS"),
    Story(normal.centred_couch, _CHEST),
    Story(normal.imaged_at_the_skin_marks, _PELVIS, "HFP"),
    Story(normal.in_the_planning_frame, _CHEST),
    Story(normal.under_a_temporary_id, _HEAD),
    Story(normal.weekly_imaging, _PELVIS),
    Story(normal.verification_plan, _PELVIS),
    Story(normal.morning_qa, _HEAD),
)
_NO_ERROR = (*ORDINARY[:3], *UNUSUAL[:3])
RECENT = (
    *(story for pair in zip(_NO_ERROR, ONE_OF_EACH_ERROR, strict=False) for story in pair),
    *ONE_OF_EACH_ERROR[len(_NO_ERROR) :],
)


def recent_days(
    until: datetime, seed: int, voxel_mm: float, first_number: int = 1
) -> Iterator[tuple[Story, Treatment]]:
    """Three days that end shortly before `until`, with one error for each check."""
    for index, story in enumerate(RECENT):
        last = until - (45 + 20 * (index // len(MACHINES))) * MINUTE
        times = [last - timedelta(days=back) for back in (2, 1, 0)]
        machine = MACHINES[index % len(MACHINES)]
        patient_id = f"{DEMO_PREFIX}{first_number + index:03}"
        yield story, story.play(patient_id, machine, times, seed, voxel_mm)


def month(
    first_day: date, courses: int, seed: int, voxel_mm: float
) -> Iterator[tuple[Story, Treatment]]:
    """Every story once, then ordinary courses. Each has three to eight fractions, on weekdays."""
    rng = np.random.default_rng(seed)
    days = pd.bdate_range(first_day, first_day + timedelta(days=29)).date.tolist()
    stories = [*ERRORS, *UNUSUAL]
    for index, story in enumerate([*stories, *islice(cycle(ORDINARY), courses)][:courses]):
        count = int(rng.integers(story.fewest_fractions, 9))
        start, slot = int(rng.integers(len(days) - count + 1)), index // len(MACHINES)
        times = [
            datetime.combine(day, time(8)) + 25 * slot * MINUTE
            for day in days[start : start + count]
        ]
        machine = MACHINES[index % len(MACHINES)]
        yield story, story.play(f"SIM-{index + 1:03}", machine, times, seed, voxel_mm)


def write_treatment_table(treatment: Treatment, path: Path) -> None:
    rows = [
        {
            "patient_id": treatment.patient_id,
            "date": f"{beam.at:%Y-%m-%d}",
            "time": f"{beam.at:%H:%M}",
            "machine": beam.machine,
            "plan_label": beam.plan_label,
            "fraction": beam.fraction_number,
            "beam": beam.name,
            "mu": beam.mu,
            **{
                f"couch_{a}_cm": mm / 10
                for a, mm in zip(AXIS_NAMES, beam.couch.position_mm, strict=True)
            },
            **{
                f"couch_{a}_deg": deg
                for a, deg in zip(ANGLE_NAMES, beam.couch.angles_deg, strict=True)
            },
        }
        for beam in treatment.table_rows
        if beam.couch
    ]
    write_table(path, pd.DataFrame(rows))
