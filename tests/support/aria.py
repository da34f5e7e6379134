"""A query/retrieve source with the limits of ARIA's DB daemon.

It offers Study Root C-FIND and C-MOVE alone, moves only to addresses that it was given, leaves
series' dates and counts empty, matches no date but the study's, and takes one UID at a time.

    aria = Aria(); aria.add(datasets_or_paths)
    node = Served(folder, sources=[aria.source])
    with aria.running(ISOWATCH=node.port):
        node.command("pull", "--date", "2027-01-04", "--until", "2027-02-03")
"""

from collections import Counter, defaultdict
from contextlib import contextmanager

from pydicom import Dataset, dcmread
from pynetdicom import build_context, evt
from pynetdicom.sop_class import (
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelMove,
    Verification,
)

from isowatch_services.core.peers.network import TUNED, application_entity
from tests.support.programs import free_ports

PENDING, OUT_OF_RESOURCES, BAD_IDENTIFIER = 0xFF00, 0xA700, 0xA900
_STUDY = ("StudyInstanceUID", "PatientID", "StudyDate")
_SERIES = (*_STUDY, "SeriesInstanceUID", "Modality")
_DATES = ("AcquisitionDate", "ContentDate", "TreatmentDate")
_KEYS = {"STUDY": _STUDY, "SERIES": _SERIES, "IMAGE": (*_SERIES, "SOPInstanceUID", *_DATES)}


class Aria:
    def __init__(self, name="aria", *, max_studies=None, across_studies=False, dates=_DATES):
        (self.port,) = free_ports(1)
        self.source = {"name": name, "host": "127.0.0.1", "port": self.port, "ae_title": "ARIADB"}
        self._max_studies, self._across_studies, self._dates = max_studies, across_studies, dates
        self._studies = defaultdict(lambda: defaultdict(dict))  # study, series, object
        self.sent = Counter()  # by SOP Instance UID
        self.broken_transfers = 0
        self.queries = []
        self.failing = set()  # the sub-operations of these objects fail
        self.before_sending = lambda event, sop_uid: None

    def add(self, objects):
        """Datasets, or the paths of files, of which only the keys stay in memory."""
        for item in objects:
            dataset = item if isinstance(item, Dataset) else dcmread(item, stop_before_pixels=True)
            keys = {key: str(dataset.get(key) or "") for key in _KEYS["IMAGE"]}
            keys |= {key: "" for key in _DATES if key not in self._dates}
            kind = dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID
            series = self._studies[keys["StudyInstanceUID"]][keys["SeriesInstanceUID"]]
            series[keys["SOPInstanceUID"]] = keys | {"item": item, "kind": kind}

    @contextmanager
    def running(self, **ports_by_title):
        self._ports = ports_by_title
        entity = application_entity(self.source["ae_title"])
        entity.add_supported_context(Verification)
        entity.add_supported_context(StudyRootQueryRetrieveInformationModelFind)
        entity.add_supported_context(StudyRootQueryRetrieveInformationModelMove)
        handlers = [TUNED, (evt.EVT_C_FIND, self._find), (evt.EVT_C_MOVE, self._move)]
        entity.start_server(("127.0.0.1", self.port), block=False, evt_handlers=handlers)
        try:
            yield self
        finally:
            entity.shutdown()

    def _matches(self, query, level):
        """One object for each entity of `level` that matches."""
        given = {key: query[key].value for key in _KEYS[level] if query.get(key)}
        first, _, last = str(given.pop("StudyDate", "")).partition("-")
        study_uid, series_uid = given.get("StudyInstanceUID"), given.get("SeriesInstanceUID")
        for study in [self._studies.get(study_uid, {})] if study_uid else self._studies.values():
            all_series = [study.get(series_uid, {})] if series_uid else list(study.values())
            for series in all_series[: 1 if level == "STUDY" else None]:
                for keys in list(series.values())[: None if level == "IMAGE" else 1]:
                    is_dated = not first or first <= keys["StudyDate"] <= (last or first)
                    if is_dated and all(keys[k] == v for k, v in given.items() if k not in _DATES):
                        yield keys

    def _find(self, event):
        query = event.identifier
        level = query.QueryRetrieveLevel
        self.queries.append(query)
        if not (level == "STUDY" or query.get("StudyInstanceUID") or self._across_studies):
            yield BAD_IDENTIFIER, None
            return
        for count, keys in enumerate(self._matches(query, level)):
            if level == "STUDY" and count == self._max_studies:
                yield OUT_OF_RESOURCES, None
                return
            answer = Dataset()
            answer.update({e.keyword: keys[e.keyword] for e in query if e.keyword in _KEYS[level]})
            answer.QueryRetrieveLevel, answer.SpecificCharacterSet = level, "ISO_IR 192"
            if "SeriesDate" in query:
                answer.SeriesDate = ""
            yield PENDING, answer

    def _move(self, event):
        port = self._ports.get(event.move_destination.strip())
        if port is None:
            yield None, None
            return
        found = list(self._matches(event.identifier, "IMAGE"))
        contexts = [build_context(*kind) for kind in {keys["kind"] for keys in found}]
        handlers = [TUNED, (evt.EVT_DIMSE_SENT, self._count), (evt.EVT_ABORTED, self._count_break)]
        yield "127.0.0.1", port, {"contexts": contexts, "evt_handlers": handlers}
        yield len(found)
        for keys in found:
            sop_uid, item = keys["SOPInstanceUID"], keys["item"]
            self.before_sending(event, sop_uid)
            if sop_uid in self.failing:
                unsendable = Dataset()
                unsendable.SOPInstanceUID = sop_uid
                yield PENDING, unsendable
            else:
                yield PENDING, item if isinstance(item, Dataset) else dcmread(item)

    def _count(self, event):
        """On the wire: after a break, pynetdicom goes through the rest and sends none of it."""
        self.sent[event.message.command_set.AffectedSOPInstanceUID] += 1

    def _count_break(self, _event):
        self.broken_transfers += 1
