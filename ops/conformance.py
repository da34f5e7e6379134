"""Writes the tables of docs/conformance.md from the code: `python -m ops.conformance`."""

import re
from pathlib import Path

from pydicom import uid

from isowatch.formats.header import CT_CLASSES, HALCYON_PLAN, HALCYON_RECORD, ROLE_BY_CLASS
from isowatch_services.core.peers import commitments, network, receiving
from isowatch_services.core.settings.peers import Listener, Source
from isowatch_services.exchange import associations, stow
from isowatch_services.exchange.commitment import GIVEN_UP_AFTER
from isowatch_services.exchange.documents import SOP_CLASSES
from isowatch_services.exchange.pull import fetching, link, queries
from isowatch_services.listener import commitment, storage

PAGE = Path(__file__).parents[1] / "docs" / "conformance.md"
_GENERATED = re.compile(r"(<!-- table: (\w+) -->\n).*?(<!-- end -->)", re.S)
_PRIVATE = {HALCYON_PLAN: "Varian Halcyon plan", HALCYON_RECORD: "Varian Halcyon record"}


def named(sop_class):
    return _PRIVATE.get(sop_class, uid.UID(sop_class).name), sop_class


def names(uids):
    return "; ".join(named(item)[0] for item in uids)


def services():
    yield "service", "UID", "SCU", "SCP"
    for sop_class in storage.SERVICES:
        yield *named(sop_class), "yes" if sop_class == storage.Verification else "no", "yes"
    for sop_class in (link.FIND, *link.RETRIEVE.values()):
        yield *named(sop_class), "yes", "no"
    yield "Storage", "below", "yes", "yes"


def identity():
    listener = Listener()
    yield "property", "value"
    yield "AE title", f"`{listener.ae_title}` by default"
    yield "Port", f"{listener.port} by default"
    yield "Implementation Class UID", network.IMPLEMENTATION_UID
    yield "Implementation Version Name", "`ISOWATCH_` and the version"
    yield "Transfer syntaxes of queries and commitment", names(network.PLAIN_SYNTAXES)


def received():
    yield "SOP class", "UID", "read as"
    for sop_class in CT_CLASSES:
        yield *named(sop_class), "CBCT or planning CT"
    for sop_class, role in ROLE_BY_CLASS.items():
        yield *named(sop_class), role.words


def store_statuses():
    yield "status", "means"
    yield f"{receiving.STORED:04X}", "The bytes are synced to disk, unchanged, and indexed."
    yield f"{receiving.OUT_OF_RESOURCES:04X}", "The disk is full or the database away. Try again."
    yield f"{receiving.TOO_LARGE:04X}", "The object is past the size limit. Error Comment names it."


def sent():
    yield "`send`", "SOP class", "UID"
    for word, classes in SOP_CLASSES.items():
        for sop_class in classes:
            yield f"`{word}`", *named(sop_class)


def query_keys():
    dates = ", ".join(f"{key} ({modality})" for modality, key in queries.DATE_KEYS.items())
    scanner = ", ".join((*queries.SCANNER_KEYS, *queries.SCAN_KIND_KEYS))
    images = f"{queries.IMAGE_DATE_KEY} (others), {queries.FALLBACK_DATE_KEY}"
    yield "level", "matched by", "needed back", "used if given"
    study_keys = ", ".join(queries.STUDY_KEYS)
    yield "STUDY", "nothing, a range of StudyDate, or PatientID", "StudyInstanceUID", study_keys
    series_keys = ", ".join(("Modality", *queries.SERIES_KEYS))
    yield "SERIES", "StudyInstanceUID", "SeriesInstanceUID", series_keys
    yield "SERIES, of a new CT", "the study's and series' UIDs", "nothing", scanner
    yield "IMAGE", "the study's and series' UIDs", "SOPInstanceUID", f"{dates}, {images}"


def get_contexts():
    yield "SOP classes", "transfer syntaxes"
    yield "each one in the table of received classes", names(network.PLAIN_SYNTAXES)
    yield names(link.GET_COMPRESSED_CLASSES), f"also {names(link.GET_COMPRESSED_SYNTAXES)}"


def commitment_codes():
    yield "where", "code", "means"
    for code, meaning in [
        (commitment.ACCEPTED, "The request is kept, and will be reported on."),
        (commitment.INVALID_ARGUMENT, "It lacks its Transaction UID, its objects or their UIDs."),
        (commitment.NO_SUCH_ACTION, "The action type is not 1."),
        (commitment.RESOURCE_LIMIT, "It names too many objects, or the database is away."),
    ]:
        yield "N-ACTION status", f"{code:04X}", meaning
    for code, meaning in [
        (commitments.DAMAGED, "The file cannot be read back, or no longer has its digest."),
        (commitments.MISSING, "The object never came, could not be parsed, or its file is gone."),
        (commitments.CLASS_CONFLICT, "It is held under another SOP class."),
    ]:
        yield "Failure Reason", f"{code:04X}", meaning


def stow_answers():
    yield "answer", "taken as"
    yield "200 with no failure; 202 that lists the object as stored", "delivered"
    refusals = ", ".join(str(status.value) for status in stow.REFUSALS)
    yield f"any other 202; {refusals}", "This object is refused, and is tried again later."
    yield "a redirect, a web page, any other status", "The destination is away."


def limits():
    listener, wait_s = Listener(), Source.model_fields["timeout_s"].default
    yield "limit", "value", "beyond it"
    yield (
        "Associations at once",
        f"{listener.max_associations}, `listener.max_associations`",
        "rejected as transient: local limit exceeded",
    )
    yield (
        "An object",
        f"{listener.max_object_mb:,} MB, `listener.max_object_mb`",
        f"The rest is dropped unwritten, and the status is {receiving.TOO_LARGE:04X}.",
    )
    yield (
        "A PDU",
        f"{network.MAX_PDU_BYTES >> 20} MB; {network.TOLERATED_PDU_BYTES >> 20} MB is tolerated",
        "The connection is closed.",
    )
    yield (
        "A message other than C-STORE",
        f"{receiving.MAX_IN_MEMORY_BYTES >> 20} MB",
        "The connection is closed.",
    )
    yield (
        "Objects in a commitment request",
        f"{commitments.MAX_OBJECTS:,}",
        f"status {commitment.RESOURCE_LIMIT:04X}",
    )
    yield "Retries of a commitment report", f"{GIVEN_UP_AFTER.days} days", "It is given up."
    yield "Answers to a query", f"{link.MAX_ANSWERS:,}", "The association is aborted."
    yield "Objects asked for in one retrieval", fetching.MOST_AT_ONCE, "Several are made."
    yield (
        "A caller's TLS handshake, and its request",
        f"{storage.REQUEST_TIMEOUT_S} s each",
        "The connection is closed.",
    )
    yield "A caller's silence", f"{storage.IDLE_TIMEOUT_S} s", "The association is aborted."
    yield "Associating with a peer", f"{associations.CONNECT_TIMEOUT_S} s", "tried again later"
    yield "A destination's answer", f"{associations.ANSWER_TIMEOUT_S} s", "tried again later"
    yield "A source's answer", f"{wait_s} s, its `timeout_s`", "What is missing is asked for again."


def security():
    yield "property", "value"
    yield "Oldest version", network.OLDEST_TLS.name.replace("v", " ").replace("_", ".")
    yield "Cipher suites of TLS 1.2", f"`{network.TLS_1_2_CIPHERS}`, in OpenSSL's notation"


def _markdown(rows):
    heads, *body = (f"| {' | '.join(map(str, row))} |\n" for row in rows)
    return heads + "|" + "---|" * (heads.count("|") - 1) + "\n" + "".join(body)


def current_page():
    return _GENERATED.sub(lambda m: m[1] + _markdown(globals()[m[2]]()) + m[3], PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(current_page())
