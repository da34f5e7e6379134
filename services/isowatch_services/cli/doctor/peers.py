"""The doctor's tests of the network: certificates, our own ports, and each peer."""

import socket
from collections.abc import Iterator
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from cryptography import x509
from pydicom import uid
from pynetdicom import build_context
from sqlalchemy import func, select

from isowatch.errors import InputError
from isowatch_services.cli.doctor.findings import Finding, failed, ok, warning
from isowatch_services.core import SERVICES
from isowatch_services.core.node import Node
from isowatch_services.core.peers.callers import find_caller
from isowatch_services.core.peers.network import PLAIN_SYNTAXES, tls_context
from isowatch_services.core.peers.pulls import pull_trouble
from isowatch_services.core.settings import Destination, Settings
from isowatch_services.core.settings.access import Audit
from isowatch_services.core.settings.peers import Source
from isowatch_services.core.settings.values import is_loopback
from isowatch_services.core.tables import Delivery, now
from isowatch_services.core.upkeep.heartbeats import silent_services
from isowatch_services.exchange import stow
from isowatch_services.exchange.associations import accepts, echo, open_association, released
from isowatch_services.exchange.documents import SOP_CLASSES
from isowatch_services.exchange.pull import queries
from isowatch_services.exchange.pull.link import Link, QueryError

RENEW_WITHIN = timedelta(days=30)
_QUERY_LIMIT_S = 15


def all_peers(settings: Settings, node: Node | None) -> Iterator[Finding]:
    yield from _certificates(settings)
    yield from _own_ports(settings, node)
    for destination in settings.destinations:
        subject = f"destination {destination.name}"
        try:
            yield _destination(subject, settings, destination)
        except (InputError, OSError) as error:
            yield failed(subject, str(error))
        if node:
            yield from _undelivered(subject, node, destination)
    for source in settings.sources:
        subject = f"source {source.name}"
        try:
            yield from _source(subject, settings, node, source)
        except QueryError as error:
            yield failed(subject, f"{source.label} answers, but {error}.")
        except (InputError, OSError) as error:
            yield failed(subject, str(error))
        if not source.is_scheduled:
            yield warning(subject, "It has no every_minutes or at, so it is pulled only by hand.")
        elif node:
            with node.database.read() as db:
                if trouble := pull_trouble(db, settings, source):
                    yield warning(subject, trouble)


def _certificates(settings: Settings) -> Iterator[Finding]:
    try:
        if settings.tls.certificate or settings.tls.ca:
            tls_context(settings.tls, is_server=False)
    except InputError as error:
        yield failed("tls", str(error))
        return
    for subject, path in [
        ("tls.certificate", settings.tls.certificate),
        ("dashboard.certificate", settings.dashboard.certificate),
    ]:
        if path:
            yield _expiry(subject, path)


def _expiry(subject: str, path: Path) -> Finding:
    try:
        ends_at = x509.load_pem_x509_certificates(path.read_bytes())[0].not_valid_after_utc
    except (OSError, ValueError):
        return failed(subject, f"{path} cannot be read as a PEM certificate.")
    if ends_at < now():
        return failed(subject, f"It expired on {ends_at:%Y-%m-%d}.")
    is_soon = ends_at < now() + RENEW_WITHIN
    return (warning if is_soon else ok)(subject, f"It expires on {ends_at:%Y-%m-%d}.")


def _own_ports(settings: Settings, node: Node | None) -> Iterator[Finding]:
    listener, dashboard = settings.listener, settings.dashboard
    silent = list(SERVICES)
    if node:
        with node.database.read() as db:
            silent = silent_services(db)
    ports = [port for port in (not listener.tls_only and listener.port, listener.tls_port) if port]
    where = f"as {listener.ae_title} on {listener.host}, port {' and '.join(map(str, ports))}"
    yield _can_listen("listener", silent, listener.host, ports, where)
    yield _can_listen("dashboard", silent, dashboard.host, [dashboard.port], f"at {dashboard.url}")


def _can_listen(
    service: str, silent: list[str], host: str, ports: list[int], where: str
) -> Finding:
    if service not in silent:
        return ok(service, f"It is running {where}.")
    try:
        for port in ports:
            family, *_, address = socket.getaddrinfo(host, port)[0]
            socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        advice = f"Change {service}.host or {service}.port, or stop what has the port"
        return failed(service, f"It is not running, and cannot start {where}: {error}. {advice}.")
    return ok(service, f"It can start {where}.")


def _destination(subject: str, settings: Settings, destination: Destination) -> Finding:
    if destination.url:
        stow.probe(settings, destination)
        return ok(subject, f"{destination.url} takes STOW-RS from us.")
    peer = destination.peer
    echo(settings, peer)
    wanted = {document: SOP_CLASSES[document] for document in sorted(destination.send)}
    contexts = [build_context(c, PLAIN_SYNTAXES) for classes in wanted.values() for c in classes]
    if not contexts:
        return warning(subject, f"{peer.label} answers, but its send is empty.")
    with released(open_association(settings, peer, contexts)) as association:
        refused = [d for d, classes in wanted.items() if not accepts(association, classes[0])]
    if not refused:
        return ok(subject, f"{peer.label} answers, and accepts {', '.join(wanted)}.")
    advice = "" if "capture" in wanted else ' An archive that takes only images needs "capture".'
    level = failed if len(refused) == len(wanted) else warning
    return level(subject, f"{peer.label} answers, and refuses {', '.join(refused)}.{advice}")


def _undelivered(subject: str, node: Node, destination: Destination) -> Iterator[Finding]:
    waiting = select(func.count(), func.max(Delivery.error)).where(
        Delivery.destination == destination.name, Delivery.sent_at.is_(None)
    )
    with node.database.read() as db:
        count, error = db.execute(waiting).one()
    if error:
        yield warning(subject, f"{count} objects wait. {error}")


def _source(
    subject: str, settings: Settings, node: Node | None, source: Source
) -> Iterator[Finding]:
    echo(settings, source)
    with TemporaryDirectory() as scratch:
        # C-GET is offered only with a store at hand, though nothing will be put in it.
        elsewhere = {"data_dir": Path(scratch), "database_url": None, "audit": Audit()}
        link = Link(node or Node(settings.model_copy(update=elsewhere)), source, _QUERY_LIMIT_S)
        with closing(link):
            today = now().astimezone(settings.time_zone).date()
            week = queries.Days(today - timedelta(days=7), today)
            studies, methods = queries.studies_dated(link, week), link.offered_methods()
            # A series that does not exist: the answer shows whether it knows where to send one.
            nowhere = queries.RemoteSeries(
                queries.Study(uid.generate_uid(), ""), uid.generate_uid(), ""
            )
            link.retrieve("SERIES", nowhere.keys)
    ways = " and ".join(f"C-{method.upper()}" for method in methods)
    yield ok(subject, f"{source.label} has {len(studies)} studies of the last week; offers {ways}.")
    if methods == ["move"]:
        yield from _way_back(subject, settings, source)


def _way_back(subject: str, settings: Settings, source: Source) -> Iterator[Finding]:
    listener = settings.listener
    addresses = [str(found[4][0]) for found in socket.getaddrinfo(source.host, source.port)]
    if is_loopback(listener.host) and not any(map(is_loopback, addresses)):
        yield failed(subject, f"Its C-MOVEs cannot reach a listener on {listener.host}.")
    elif listener.callers and not any(
        find_caller(listener.callers, source.ae_title, address) for address in addresses
    ):
        advice = f"Add {source.ae_title} at {addresses[0]} to [[listener.callers]]"
        yield warning(subject, f"The listener would refuse its C-MOVEs. {advice}.")
