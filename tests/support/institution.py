"""A hospital's other servers, on loopback: directory, mail, webhook and audit repository."""

import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import trustme

from tests.support.programs import free_ports, program, run
from tests.support.servers import process

BASE = "dc=example,dc=org"


class Certificates:
    """An authority, and one certificate of its for `names`."""

    def __init__(self, folder, *names):
        folder.mkdir(exist_ok=True)
        self.ca, self.certificate, self.key = (folder / f"{n}.pem" for n in ("ca", "own", "key"))
        authority = trustme.CA()
        issued = authority.issue_cert(*names or ("localhost", "127.0.0.1"))
        authority.cert_pem.write_to_path(self.ca)
        issued.cert_chain_pems[0].write_to_path(self.certificate)
        issued.private_key_pem.write_to_path(self.key)

    def server_context(self, *, asks_clients=False):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=self.ca)
        context.load_cert_chain(self.certificate, self.key)
        context.verify_mode = ssl.CERT_REQUIRED if asks_clients else ssl.CERT_NONE
        return context


def _ldif(people, groups):
    entries = [f"dn: {BASE}\nobjectClass: dcObject\nobjectClass: organization\no: x\ndc: example"]
    entries += [
        f"dn: cn={name} (staff),{BASE}\nobjectClass: inetOrgPerson\ncn: {name} (staff)\nsn: x\n"
        f"uid: {name}\nmail: {name}@example.org\nuserPassword: {password}"
        for name, password in people.items()
    ]
    entries += [
        f"dn: cn={group},{BASE}\nobjectClass: groupOfNames\ncn: {group}\n"
        + "\n".join(f"member: cn={name} (staff),{BASE}" for name in members)
        for group, members in groups.items()
    ]
    return "\n\n".join(entries) + "\n"


@contextmanager
def openldap(folder, certificates, people, groups):
    """Yields its plain port and its ldaps port. Only those who have bound can search it."""
    plain, secure = free_ports(2)
    (folder / "db").mkdir()
    schemas = (f"include /etc/ldap/schema/{n}.schema" for n in ("core", "cosine", "inetorgperson"))
    settings = f"""
include /etc/ldap/schema/nis.schema
modulepath /usr/lib/ldap
moduleload back_mdb
allow bind_anon_dn
TLSCertificateFile {certificates.certificate}
TLSCertificateKeyFile {certificates.key}
database mdb
suffix "{BASE}"
directory {folder / "db"}
access to attrs=userPassword by anonymous auth by * none
access to * by users read by * auth
"""
    config, entries = folder / "slapd.conf", folder / "entries.ldif"
    config.write_text("\n".join(schemas) + settings)
    entries.write_text(_ldif(people, groups))
    run(program("slapadd"), "-f", config, "-l", entries)
    urls = f"ldap://127.0.0.1:{plain} ldaps://127.0.0.1:{secure}"
    with process(program("slapd"), "-d", "0", "-f", config, "-h", urls, port=secure):
        yield plain, secure


@contextmanager
def _serving(server):
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def webhook():
    """Its `status` can be set, and `received` holds each request's headers and body."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.received.append((self.headers, body))
            self.send_response(server.status)
            self.end_headers()

    with _serving(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.received, server.status = [], 204
        server.url = f"http://127.0.0.1:{server.server_port}/hooks/the-secret"
        yield server


@contextmanager
def syslog(port, transport, context=None):
    """Yields the list that the messages come into."""
    messages = []

    class Stream(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(ssl.SSLError):
                stream = context.wrap_socket(self.request, True) if context else self.request
                with stream, stream.makefile("rb") as file:
                    rest = file.read()
                    while rest:
                        length, _, rest = rest.partition(b" ")
                        messages.append(rest[: int(length)])
                        rest = rest[int(length) :]

    class Datagram(socketserver.BaseRequestHandler):
        def handle(self):
            messages.append(self.request[0])

    kinds = (socketserver.UDPServer, Datagram) if transport == "udp" else (_Tcp, Stream)
    with _serving(kinds[0](("127.0.0.1", port), kinds[1])):
        yield messages


class _Tcp(socketserver.TCPServer):
    allow_reuse_address = True
