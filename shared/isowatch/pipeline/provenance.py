"""What a run's DICOM documents say of their origin."""

from pydicom import Dataset

from isowatch.formats.dicom import read_dicom
from isowatch.formats.outputs import Provenance
from isowatch.pipeline.run import Run


def provenance_of(run: Run, part: str = "") -> tuple[Provenance, list[Dataset]]:
    """The provenance of one part of a run, and the reports that its own will supersede."""
    earlier = run.earlier_reports
    predecessors = [
        read_dicom(p) for p in ([earlier[part]] if part in earlier else earlier.values())
    ]
    # The SR names its predecessors, so going back to an earlier model must not reuse a UID.
    seed = " ".join([run.fingerprint, part, *(report.SOPInstanceUID for report in predecessors)])
    model_version = run.model.version if run.model else "none"
    return Provenance(seed, f"isowatch {run.route.kind}", model_version), predecessors
