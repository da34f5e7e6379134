"""The trail's entries as the audit messages of DICOM PS3.15 A.5."""

import json
import re
from base64 import b64encode
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

from isowatch_services.core.tables import AuditEvent

_MOST_DETAIL_BYTES = 16_000  # a repository need take only 32,768 in all
_NOT_XML = re.compile("[^\t\n\r -\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Code(NamedTuple):
    value: str
    meaning: str
    scheme: str = "DCM"


class Event(NamedTuple):
    code: Code
    action: str  # Create, Read, Update, Delete or Execute
    type: Code | None = None


_AUTHENTICATION = Code("110114", "User Authentication")
_ALERT = Code("110113", "Security Alert")
_PATIENT_RECORD = Code("110110", "Patient Record")
_EXPORT, _IMPORT = Code("110106", "Export"), Code("110107", "Import")
_QUERY = Code("110112", "Query")
_LOG_USED = Code("110101", "Audit Log Used")
_CONFIGURATION = Event(_ALERT, "E", Code("110131", "Software Configuration"))
_FAILURE = re.compile("failed|refused|locked out|broken|lost")

# By a pattern of the entry's action; the first that fits.
_EVENTS = {
    "^sign(ed |-)in": Event(_AUTHENTICATION, "E", Code("110122", "Login")),
    "^signed out": Event(_AUTHENTICATION, "E", Code("110123", "Logout")),
    "^access refused": Event(_ALERT, "E", Code("110132", "Use of Restricted Function")),
    "^(user|password|role|token)": Event(
        _ALERT, "E", Code("110137", "User security Attributes Changed")
    ),
    "trail|entries sealed": Event(_LOG_USED, "R"),
    "^(settings|model|machine|commission)": _CONFIGURATION,
    "exported$": Event(_EXPORT, "R"),
    "(imported|uploaded|pulled)$": Event(_IMPORT, "C"),
    "queried$": Event(_QUERY, "E"),
    "viewed$": Event(_PATIENT_RECORD, "R"),
}


def audit_message(entry: AuditEvent, ae_title: str, host: str) -> bytes:
    event = _event_of(entry)
    root = Element("AuditMessage")
    identification = SubElement(
        root,
        "EventIdentification",
        EventActionCode=event.action,
        EventDateTime=entry.at.isoformat(timespec="milliseconds"),
        EventOutcomeIndicator="4" if _FAILURE.search(entry.action) else "0",
    )
    _add_code(identification, "EventID", event.code)
    if event.type:
        _add_code(identification, "EventTypeCode", event.type)
    own_type = Code(entry.action.replace(" ", "_"), entry.action, "99ISOWATCH")
    _add_code(identification, "EventTypeCode", own_type)
    _add_participants(root, entry, event, ae_title, host)
    source = SubElement(root, "AuditSourceIdentification", AuditSourceID=f"{ae_title}@{host}")
    SubElement(source, "AuditSourceTypeCode", {"csd-code": "4"})  # an application server
    if entry.patient_id:
        number = Code("2", "Patient Number", "RFC-3881")
        patient = _add_object(root, entry.patient_id, "1", "1", number)
        SubElement(patient, "ParticipantObjectName")  # the trail keeps no names
    _add_entry(root, entry, event)
    return _NOT_XML.sub("?", tostring(root, "unicode")).encode()


def _event_of(entry: AuditEvent) -> Event:
    event = next((e for pattern, e in _EVENTS.items() if re.search(pattern, entry.action)), None)
    if entry.patient_id:
        return event or Event(_PATIENT_RECORD, "U")
    if event and event.code == _PATIENT_RECORD:  # a list of many patients
        return Event(_QUERY, "E")
    return event or Event(Code("110100", "Application Activity"), "E")


def _add_participants(
    root: Element, entry: AuditEvent, event: Event, ae_title: str, host: str
) -> None:
    user = SubElement(root, "ActiveParticipant", UserID=entry.actor, UserIsRequestor="true")
    if address := entry.details.get("address"):
        user.attrib |= {"NetworkAccessPointID": str(address), "NetworkAccessPointTypeCode": "2"}
    node = SubElement(
        root,
        "ActiveParticipant",
        UserID=ae_title,
        UserIsRequestor="false",
        NetworkAccessPointID=host,
        NetworkAccessPointTypeCode="1",
    )
    source, destination = Code("110153", "Source Role ID"), Code("110152", "Destination Role ID")
    roles = {
        _QUERY: (source, destination),
        _EXPORT: (Code("110154", "Destination Media"), source),
        _IMPORT: (Code("110155", "Source Media"), destination),
    }
    for participant, role in zip((user, node), roles.get(event.code, ()), strict=False):
        _add_code(participant, "RoleIDCode", role)


def _add_entry(root: Element, entry: AuditEvent, event: Event) -> None:
    """With its seal, so that the repository keeps each latest value of the chain."""
    role = "3" if event.code == _QUERY else "13"  # a report; a security resource
    own = _add_object(
        root, f"urn:isowatch:trail:{entry.id}", "2", role, Code("12", "URI", "RFC-3881")
    )
    details = json.dumps(entry.details).encode()
    values = {"seal": (entry.seal or "").encode()}
    if len(details) > _MOST_DETAIL_BYTES:
        details = b'"Too long; see the trail."'
    if event.code == _QUERY:
        SubElement(own, "ParticipantObjectQuery").text = b64encode(details).decode()
    else:
        SubElement(own, "ParticipantObjectName").text = entry.action
        values["Alert Description" if event.code == _ALERT else "details"] = details
    for name, value in values.items():
        SubElement(own, "ParticipantObjectDetail", type=name, value=b64encode(value).decode())


def _add_object(root: Element, name: str, type_: str, role: str, name_type: Code) -> Element:
    element = SubElement(
        root,
        "ParticipantObjectIdentification",
        ParticipantObjectID=name,
        ParticipantObjectTypeCode=type_,
        ParticipantObjectTypeCodeRole=role,
    )
    _add_code(element, "ParticipantObjectIDTypeCode", name_type)
    return element


def _add_code(parent: Element, tag: str, code: Code) -> None:
    values = {"csd-code": code.value, "codeSystemName": code.scheme, "originalText": code.meaning}
    SubElement(parent, tag, values)
