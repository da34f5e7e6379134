"""DICOMweb STOW-RS to a destination."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from io import BytesIO
from typing import Any

import requests
from pydicom import Dataset

from isowatch.formats.dicom import text
from isowatch_services.core.settings import Destination, Settings
from isowatch_services.exchange.associations import ANSWER_TIMEOUT_S, CONNECT_TIMEOUT_S
from isowatch_services.exchange.sender import RefusedError, Send

_ANSWER_TYPE = "application/dicom+json"
# These speak of one object; any other failure is the whole destination's.
REFUSALS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONFLICT,
    HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
)


@contextmanager
def posting(settings: Settings, destination: Destination) -> Iterator[Send]:
    with _session(settings, destination) as session:
        yield partial(_post, session, destination)


def probe(settings: Settings, destination: Destination) -> None:
    """Post no object at all: a STOW-RS service finds that wrong, but lets us in."""
    with _session(settings, destination) as session:
        _request(session, destination, [])


def _session(settings: Settings, destination: Destination) -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # a proxy that was set for the internet must not get patients' data
    session.headers["Accept"] = _ANSWER_TYPE
    if destination.token:
        session.headers["Authorization"] = f"Bearer {destination.token.get_secret_value().strip()}"
    elif destination.username and destination.password:
        session.auth = (
            destination.username.encode(),
            destination.password.get_secret_value().encode(),
        )  # type: ignore[assignment]
    tls = settings.tls
    if destination.tls and tls.ca:
        session.verify = str(tls.ca)
    if destination.tls and tls.certificate:
        session.cert = str(tls.certificate), str(tls.key)
    return session


def _request(
    session: requests.Session, destination: Destination, files: list[bytes]
) -> requests.Response:
    url = str(destination.url).rstrip("/").removesuffix("/studies") + "/studies"
    label, boundary = f"{destination.name} ({url})", secrets.token_hex(16)
    opening = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
    body = b"".join(opening + file + b"\r\n" for file in files) + f"--{boundary}--\r\n".encode()
    content_type = f'multipart/related; type="application/dicom"; boundary={boundary}'
    try:
        answer = session.post(
            url,
            body,
            headers={"Content-Type": content_type},
            timeout=(CONNECT_TIMEOUT_S, ANSWER_TIMEOUT_S),
            allow_redirects=False,  # data goes only where the settings say
        )
    except requests.exceptions.SSLError as error:
        raise ConnectionError(
            f"TLS with {label} failed. With tls = true, [tls] gives the ca and our certificate."
        ) from error
    except (requests.RequestException, UnicodeError) as error:  # its text can hold the token
        raise ConnectionError(f"{label} does not answer ({type(error).__name__}).") from None
    status = answer.status_code
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        raise ConnectionRefusedError(f"{label} refuses our password or token (HTTP {status}).")
    is_page = "html" in answer.headers.get("Content-Type", "")  # such as a proxy's sign-in page
    if status not in REFUSALS and (status >= HTTPStatus.MULTIPLE_CHOICES or is_page):
        advice = "" if status >= HTTPStatus.INTERNAL_SERVER_ERROR else " Check its url."
        raise ConnectionError(f"{label} gives no STOW-RS answer (HTTP {status}).{advice}")
    return answer


def _post(session: requests.Session, destination: Destination, dataset: Dataset) -> None:
    file = BytesIO()
    try:
        dataset.save_as(file, enforce_file_format=True)
    except (AttributeError, ValueError) as error:
        raise RefusedError("It cannot be written as a DICOM file.") from error
    answer = _request(session, destination, [file.getvalue()])
    report = _report_in(answer)
    for failure in report.get("FailedSOPSequence", []):
        reason = failure.get("FailureReason") or 0
        if reason >> 8 == 0xA7:
            raise ConnectionError(f"The destination is out of resources (reason {reason:04X}).")
        raise RefusedError(f"It answered HTTP {answer.status_code}, with reason {reason:04X}.")
    stored = [text(i, "ReferencedSOPInstanceUID") for i in report.get("ReferencedSOPSequence", [])]
    # 202 is a warning or a failure, and only the body tells which.
    is_confirmed = answer.status_code == HTTPStatus.OK or dataset.SOPInstanceUID in stored
    if answer.status_code in REFUSALS or not is_confirmed:
        raise RefusedError(f"It answered HTTP {answer.status_code}.")


def _report_in(answer: requests.Response) -> Dataset:
    try:
        body: Any = answer.json()
        return Dataset.from_json(body[0] if isinstance(body, list) else body)
    except (AttributeError, LookupError, TypeError, ValueError):
        return Dataset()
