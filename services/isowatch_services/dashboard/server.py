"""The HTTP server, with TLS of its own where it has a certificate."""

import gc
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import uvicorn
from flask import Flask

from isowatch.errors import InputError
from isowatch_services.core.peers.network import TLS_1_2_CIPHERS
from isowatch_services.core.settings.access import Dashboard
from isowatch_services.dashboard.bridge import Bridge

_PARTING_S = 2


@contextmanager
def listening(app: Flask, settings: Dashboard) -> Iterator[Any]:
    """Binds the port, and gives the function that serves until a signal comes."""

    proxies = [str(network) for network in settings.proxy_hosts] or ["127.0.0.1", "::1"]
    config = uvicorn.Config(
        Bridge(app),
        lifespan="off",
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,  # an address can hold a patient's ID
        server_header=False,
        proxy_headers=settings.behind_tls_proxy,
        forwarded_allow_ips=proxies,
        ssl_certfile=settings.certificate,
        ssl_keyfile=settings.key,
        ssl_keyfile_password=" ",  # never prompt for one
        ssl_ciphers=TLS_1_2_CIPHERS,
        timeout_graceful_shutdown=_PARTING_S,
    )
    try:
        config.load()
    except OSError as error:
        cause = "give PEM files, and a key without a passphrase"
        raise InputError(
            f"dashboard.certificate and dashboard.key cannot be used:"
            f" {cause if isinstance(error, ssl.SSLError) else error.strerror}."
        ) from error
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        bound = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        raise InputError(
            f"The dashboard cannot use {settings.host}:{settings.port}: {error}"
        ) from error
    gc.freeze()  # or each full collection walks all imported modules, and holds a page for 0.2 s
    with bound:
        bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
        yield lambda: uvicorn.Server(config).run([bound])
