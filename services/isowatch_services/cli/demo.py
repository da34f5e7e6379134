"""Playing a simulated day to a node, over DICOM."""

import sys
from datetime import datetime

import click
import numpy as np
from pydicom import uid
from tqdm import tqdm

from isowatch.simulate.clinic_day import clinic_day
from isowatch_services.cli.supervisor import supervising
from isowatch_services.core import accounts
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Peer, Settings, reachable_host
from isowatch_services.exchange.sender import associate, send

_CT = (uid.CTImageStorage, uid.ExplicitVRLittleEndian)
CALLER = "DEMO"


def play(settings: Settings, scans: int, seed: int) -> None:
    listener = settings.listener
    host = reachable_host(listener.host)
    peer = Peer(name="The node", host=host, port=listener.port, ae_title=listener.ae_title)
    if _answers(peer):
        _send_day(peer, settings, scans, seed)
        click.echo(f"The dashboard is at {settings.dashboard.url}")
        return
    node = Node(settings)
    with supervising(node) as supervisor:
        while not supervisor.is_ready:
            supervisor.poll()
        _tell_how_to_get_in(node)
        _send_day(peer, settings, scans, seed)
        _tell_how_to_get_in(node)
        click.echo("Ctrl-C stops the node.")
        while True:
            supervisor.poll()


def _answers(peer: Peer) -> bool:
    try:
        with associate(peer, CALLER, [_CT]):
            return True
    except ConnectionRefusedError:
        raise
    except ConnectionError:
        return False


def _send_day(peer: Peer, settings: Settings, scans: int, seed: int) -> None:
    day = clinic_day(datetime.now(settings.time_zone), scans, np.random.default_rng(seed))
    for visit in tqdm(day, "Simulating and sending", total=scans, unit=" scans", disable=None):
        with associate(peer, CALLER, [_CT]) as association:
            for image in visit.images:
                send(association, image)
        tqdm.write(f"Sent {visit.images[0].PatientID}: {visit.story}.")


def _tell_how_to_get_in(node: Node) -> None:
    click.echo(f"\nThe dashboard is at {node.settings.dashboard.url}")
    if (file := accounts.first_password_file(node)).exists():
        # On a terminal only: anything else may be a log.
        on_terminal = sys.stdout.isatty()
        password = file.read_text().strip() if on_terminal else f"that stands in {file}"
        click.echo(f"Sign in as {accounts.FIRST_ADMINISTRATOR} with the password {password}\n")
