"""The files that go with a projection label."""

from collections.abc import Sequence

from pydicom import Dataset

from isowatch.formats.capture import write_capture
from isowatch.formats.dicom import read_dicom
from isowatch.formats.frames import StoredFrame
from isowatch.formats.header import Header
from isowatch.formats.outputs import encode
from isowatch.formats.projection_report import describe, projection_report
from isowatch.pictures.projection import KeyFrame, draw_projections
from isowatch.pipeline.provenance import provenance_of
from isowatch.pipeline.run import Document, Run
from isowatch.projection.classifier import ProjectionClassifier, SeriesLabel

KEY_FRAMES = 4


def documents(
    run: Run,
    classifier: ProjectionClassifier,
    frames: Sequence[StoredFrame],
    label: SeriesLabel,
    notes: Sequence[str],
) -> dict[Document, bytes]:
    provenance, predecessors = provenance_of(run)
    sources = sources_of(run, frames)
    picture = draw_projections(_key_frames(classifier, frames, label), label)
    files = {
        Document.SR: encode(projection_report(label, notes, sources, provenance, predecessors)),
        Document.PICTURE: picture,
    }
    if run.with_capture:
        shares = ", ".join(f"{region} {p:.1%}" for region, p in label.probabilities.items())
        capture = write_capture(
            picture,
            [describe(label).capitalize(), label.reason or shares, *notes],
            description=describe(label),
            source=sources[0],
            provenance=provenance,
        )
        files[Document.CAPTURE] = encode(capture)
    return files


def sources_of(run: Run, frames: Sequence[StoredFrame]) -> list[Dataset]:
    """What an SR of these frames refers to. The first also gives its patient and study."""
    others = {frame.path for frame in frames} - {frames[0].path}
    references = [_reference(file.header) for file in run.series if file.path in others]
    return [read_dicom(frames[0].path, pixels=False), *references]


def _key_frames(
    classifier: ProjectionClassifier, frames: Sequence[StoredFrame], label: SeriesLabel
) -> list[KeyFrame]:
    """Spread evenly over the scan, and not chosen for being right."""
    shown = [pair for pair in zip(frames, label.frames, strict=True) if pair[1].outputs is not None]
    shown = shown or [(frames[0], label.frames[0])]
    keys = []
    for at in sorted({len(shown) * step // KEY_FRAMES for step in range(KEY_FRAMES)}):
        stored, answer = shown[at]
        frame = stored.read()
        explained = None if answer.outputs is None else classifier.explain(frame, answer.region)
        keys.append(KeyFrame(stored.index, stored.view.angle_deg, frame, answer, explained))
    return keys


def _reference(header: Header) -> Dataset:
    """From the index, since reading each file again would take as long as the analysis."""
    reference = Dataset()
    reference.SOPClassUID, reference.SOPInstanceUID = header.sop_class_uid, header.sop_uid
    reference.SeriesInstanceUID, reference.StudyInstanceUID = header.series_uid, header.study_uid
    return reference
