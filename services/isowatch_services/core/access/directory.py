"""Finding people, and checking their passwords, in LDAP or Active Directory."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any
from urllib.parse import urlsplit

import ldap3
from ldap3.core.exceptions import LDAPException
from ldap3.core.results import RESULT_INVALID_CREDENTIALS, RESULT_SUCCESS
from ldap3.utils.conv import escape_filter_chars

from isowatch_services.core.settings.access import Ldap
from isowatch_services.core.settings.values import is_loopback

_WAIT_S = 5
_IN_CHAIN = "1.2.840.113556.1.4.1941"  # Active Directory's nested groups; others match nothing


class DirectoryError(ConnectionError):
    """The directory is away, or is not set up as the settings say."""


@dataclass(frozen=True)
class Person:
    dn: str
    name: str  # as the directory spells it, whatever was typed
    role: str | None


def look_up(settings: Ldap, typed_name: str) -> Person | None:
    name = escape_filter_chars(typed_name.strip().rpartition("\\")[2])  # less any DOMAIN\
    either = "".join(f"({attribute}={name})" for attribute in settings.name_attributes)
    naming = settings.name_attributes[0]
    with _as_the_searcher(settings) as connection:
        found = _search(connection, settings.base_dn, f"(|{either})", ldap3.SUBTREE, naming)
        if len(found) != 1 or not (names := found[0]["raw_attributes"].get(naming)):
            return None
        dn, own_name = found[0]["dn"], min(names).decode()
        return Person(dn, own_name, _role(connection, settings, dn, own_name))


def knows_password(settings: Ldap, person: Person, password: str) -> bool:
    if not password:  # that would be an anonymous bind, which succeeds
        return False
    # As bytes, or ldap3 would normalise it into another password.
    with _connected(settings, person.dn, password.encode(errors="replace")) as connection:
        if connection.bind() or connection.result["result"] == RESULT_INVALID_CREDENTIALS:
            return bool(connection.bound)
        raise DirectoryError(f"It cannot check a password: {connection.result['description']}.")


def probe(settings: Ldap) -> None:
    """Raises DirectoryError unless the base and every group can be read."""
    with _as_the_searcher(settings) as connection:
        for dn in chain([settings.base_dn], *settings.groups_by_role.values()):
            _search(connection, dn, "(objectClass=*)", ldap3.BASE)


def _role(connection: ldap3.Connection, settings: Ldap, dn: str, name: str) -> str | None:
    dn, name = escape_filter_chars(dn), escape_filter_chars(name)
    member = f"(|(member={dn})(uniqueMember={dn})(memberUid={name})(member:{_IN_CHAIN}:={dn}))"
    for role, groups in settings.groups_by_role.items():
        if any(_search(connection, group, member, ldap3.BASE) for group in groups):
            return role
    return None


def _search(
    connection: ldap3.Connection, base: str, query: str, scope: str, *attributes: str
) -> list[dict[str, Any]]:
    connection.search(base, query, scope, attributes=attributes)
    if connection.result["result"] != RESULT_SUCCESS:
        raise DirectoryError(f"{base} cannot be searched: {connection.result['description']}.")
    return [found for found in connection.response if found["type"] == "searchResEntry"]


@contextmanager
def _as_the_searcher(settings: Ldap) -> Iterator[ldap3.Connection]:
    password = settings.bind_password.get_secret_value() if settings.bind_password else None
    with _connected(settings, settings.bind_dn, password) as connection:
        if not connection.bind():
            raise DirectoryError(f"It refuses bind_dn: {connection.result['description']}.")
        yield connection


@contextmanager
def _connected(
    settings: Ldap, user: str | None, password: str | bytes | None
) -> Iterator[ldap3.Connection]:
    url = urlsplit(settings.url)
    host, is_ldaps = url.hostname or "", url.scheme == "ldaps"
    connection = None
    try:
        ca_file = settings.ca_file and str(settings.ca_file)
        server = ldap3.Server(
            host,
            url.port,
            use_ssl=is_ldaps,
            tls=ldap3.Tls(validate=ssl.CERT_REQUIRED, ca_certs_file=ca_file, sni=host),
            get_info=ldap3.NONE,
            connect_timeout=_WAIT_S,
        )
        # A referral would carry the password to a host that the settings do not name.
        connection = ldap3.Connection(
            server, user, password, auto_referrals=False, read_only=True, receive_timeout=_WAIT_S
        )
        connection.open()
        needs_start_tls = not is_ldaps and (settings.ca_file or not is_loopback(host))
        if needs_start_tls and not connection.start_tls():
            raise DirectoryError("It does not offer StartTLS.")
        yield connection
    except LDAPException as error:
        raise DirectoryError(f"{settings.url} cannot be used: {error}") from error
    finally:
        if connection:
            with suppress(LDAPException):
                connection.unbind()
