"""What must hold after a fault run. Each function yields the ways in which it does not."""

from collections import Counter, defaultdict

from pydicom import dcmread
from pynetdicom.dsutils import encode
from sqlalchemy import select
from sqlalchemy.orm import selectinload, undefer
from tqdm import tqdm

from isowatch.formats.header import Role
from isowatch.pipeline.routes import routes_for
from isowatch_services.core.tables import (
    Delivery,
    Fraction,
    Job,
    JobState,
    Result,
    Series,
    StoredObject,
)
from isowatch_services.core.trail import chain_check
from ops.faults.senders import NAME, PATIENT_PREFIX


def breaches(node, sent, received, log):
    with node.database.read() as db:
        every = select(Result).options(selectinload(Result.outputs), undefer(Result.inputs))
        results = db.scalars(every.order_by(Result.id)).all()
        series = {row.header.series_uid: row.id for row in db.scalars(select(Series))}
        digests = defaultdict(list)
        for series_id, digest in db.execute(select(StoredObject.series_id, StoredObject.digest)):
            digests[series_id].append(digest)
        found = [
            *_objects(node.store, sent, series, digests),
            *_analyses(results, digests),
            *_fractions(db, results, digests),
            *_deliveries(db, node.store, results, received),
            *(f"Job {j.key} is {j.state}: {j.error}" for j in db.scalars(_UNDONE)),
        ]
    found += [fault.words for fault in chain_check.verify(node, "fault run").faults]
    secrets = NAME.split("^")[0], PATIENT_PREFIX, *series
    return found + [f"The log holds {secret}." for secret in secrets if secret in log]


_UNDONE = select(Job).where(Job.state != JobState.DONE)


def _data_set(path):
    """The bytes after the file meta, which is not sent."""
    content = path.read_bytes()
    return content[144 + int.from_bytes(content[140:144], "little") :]


def _objects(store, sent, series, digests):
    for scan in sent:
        paths = map(store.path, digests.get(series.get(scan.series_uid), ()))
        stored = sorted(_data_set(path) for path in paths if path.exists())
        if stored != sorted(map(_data_set, scan.paths)):
            yield f"Scan {scan.series_uid} is not in the store as it was sent."


def _analyses(results, digests):
    by_run = defaultdict(list)
    for result in results:
        by_run[result.series_id, result.analysis].append(result)
    for series_id, own in digests.items():
        for route in routes_for(Role.CBCT):
            revisions, name = by_run[series_id, route.kind], f"{route.kind} of series {series_id}"
            current = [result for result in revisions if not result.superseded_at]
            if len(current) != 1:
                yield f"The {name} has {len(current)} current results."
            elif sorted(current[0].inputs) != sorted(own) or current[0].body["status"] == "failed":
                yield f"The {name} is not of the whole scan: {current[0].body['reason']}"
            elif not current[0].digest_of("sr"):
                yield f"The {name} has no report."
            if len({tuple(result.inputs) for result in revisions}) < len(revisions):
                yield f"The {name} was recorded twice for the same slices."


def _fractions(db, results, digests):
    standing = select(Fraction).filter_by(withdrawn_at=None).options(selectinload(Fraction.members))
    fractions = db.scalars(standing).all()
    members = Counter(member.series_id for fraction in fractions for member in fraction.members)
    yield from (f"Series {s} is in {members[s]} fractions." for s in digests if members[s] != 1)
    parts = defaultdict(Counter)
    for result in results:
        if not result.superseded_at:
            parts[result.fraction_id][result.part] += 1
    for fraction in fractions:
        if fraction.chart_id and set(parts[fraction.id].values()) != {1}:
            yield f"Fraction {fraction.id} has these current results: {dict(parts[fraction.id])}"


def _encoded(dataset):
    """Comparing element by element takes minutes."""
    encoded = encode(dataset, is_implicit_vr=False, is_little_endian=True)
    assert encoded
    return encoded


def _deliveries(db, store, results, received):
    """The PACS has each revision's documents, as they are stored, and nothing else."""
    outputs = [o for result in results for o in result.outputs if o.document in ("sr", "seg")]
    written = {(d := dcmread(store.path(o.digest))).SOPInstanceUID: d for o in outputs}
    if len(written) < len(outputs):
        yield "Two documents share a UID."
    for missing in written.keys() - {dataset.SOPInstanceUID for dataset in received}:
        yield f"The PACS lacks {missing}."
    for dataset in tqdm(received, "Comparing the PACS", unit=" documents", delay=2):
        ours = written.get(dataset.SOPInstanceUID)
        if ours is None or _encoded(dataset) != _encoded(ours):
            yield f"The PACS has {dataset.SOPInstanceUID}, which is no stored revision."
    for delivery in db.scalars(select(Delivery).filter_by(sent_at=None)):
        yield f"Delivery {delivery.id} still waits: {delivery.error}"
