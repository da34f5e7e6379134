"""Which plan a scan was taken for. Plans go by their UIDs, and "" is unknown."""

import numpy as np

from isowatch.chart.lineage import Lineage, newest_plan
from isowatch.chart.matching import Matches
from isowatch.chart.objects import PatientRecord, Plan, Scan
from isowatch.geometry.rigid import carry


class ImagedPlans:
    def __init__(self, record: PatientRecord, lineage: Lineage, matches: Matches) -> None:
        self._record, self._lineage, self._matches = record, lineage, matches

    def named_by(self, scan: Scan) -> str:
        matched = [
            r.plan_uid for r in self._matches.of_scan[scan] if r.plan_uid in self._record.plans
        ]
        return scan.plan_uid or next(iter(matched), "")

    def matched_to(self, scan: Scan) -> list[Plan]:
        frames = self._matches.frames_of(scan)
        return [p for p in self._record.plans.values() if self._record.frame_of(p) in frames]

    def of_visit(self, scans: list[Scan]) -> dict[Scan, str]:
        """A scan that tells nothing of its plan, as a verification may, goes with its neighbour."""
        told = [scan for scan in scans if scan.plan_uid or self._matches.of_scan[scan]]
        plans = {}
        teller = told[0] if told else None
        for scan in scans:
            teller = scan if scan in told else teller
            plans[scan] = self._of(teller or scan)
        return plans

    def _of(self, scan: Scan) -> str:
        if named := self.named_by(scan):
            return named
        record = self._record
        frames = {uid for r in self._matches.of_scan[scan] if not r.fault for uid in r.frame_uids}
        plans = [
            plan
            for plan in record.plans.values()
            if record.frame_of(plan) in {scan.frame_uid, *frames}
        ]
        if not (frames or plans) and scan.origin.file.header.patient_id:
            plans = list(record.plans.values())
        plans = [plan for plan in plans if plan.is_clinical] or plans
        if len({self._lineage.root(plan.uid) for plan in plans}) > 1:
            plans = self._at_the_scan(plans, scan)
        plan = newest_plan(plans, scan.at) or (plans[0] if _are_alike(plans) else None)
        return plan.uid if plan else ""

    def _at_the_scan(self, plans: list[Plan], scan: Scan) -> list[Plan]:
        """Of several courses' plans, those with the isocentre nearest to the scan's."""
        distances_mm = {}
        for plan in plans:
            matrix = self._matches.online(scan, plan, None).matrix
            if matrix is not None and scan.isocentre_mm and plan.isocentres_mm:
                imaged_mm = carry(matrix, scan.isocentre_mm)
                distances_mm[plan] = np.linalg.norm(plan.isocentres_mm - imaged_mm, axis=1).min()
        nearest_mm = min(distances_mm.values(), default=0.0)
        nearest = [plan for plan, mm in distances_mm.items() if mm < nearest_mm + 1]
        return nearest or (plans if _are_alike(plans) else [])


def _are_alike(plans: list[Plan]) -> bool:
    """Whether any of them would be checked in the same way."""
    return len({(plan.structure_set_uid, plan.isocentres_mm) for plan in plans}) == 1
