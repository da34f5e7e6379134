"""Playing simulated days to a node, over DICOM."""

import sys
from datetime import datetime

import click
from pydicom import uid
from tqdm import tqdm

from isowatch.formats.header import Role, header_of
from isowatch.simulate.department import recent_days
from isowatch_services.cli.supervisor import supervising
from isowatch_services.core.access import accounts
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Peer, Settings, reachable_host
from isowatch_services.exchange.sender import storing

_VOXEL_MM = 2.0
CALLER = "DEMO"


def play(settings: Settings, scans: int | None, seed: int) -> None:
    listener = settings.listener
    host = reachable_host(listener.host)
    peer = Peer(name="The node", host=host, port=listener.port, ae_title=listener.ae_title)
    if _answers(peer, settings):
        _send_days(peer, settings, scans, seed)
        click.echo(f"The dashboard is at {settings.dashboard.url}")
        return
    node = Node(settings)
    with supervising(node) as supervisor:
        while not supervisor.is_ready:
            supervisor.poll()
        _tell_how_to_get_in(node)
        _send_days(peer, settings, scans, seed)
        _tell_how_to_get_in(node)
        click.echo("Ctrl-C stops the node.")
        while True:
            supervisor.poll()


def _answers(peer: Peer, settings: Settings) -> bool:
    try:
        with storing(settings, peer, [(uid.CTImageStorage, uid.ExplicitVRLittleEndian)], CALLER):
            return True
    except ConnectionRefusedError:
        raise
    except ConnectionError:
        return False


def _send_days(peer: Peer, settings: Settings, scans: int | None, seed: int) -> None:
    until = datetime.now(settings.time_zone).replace(tzinfo=None)
    patients = recent_days(until, seed, _VOXEL_MM)
    sent_scans: set[str] = set()
    for story, treatment in tqdm(
        patients, "Simulating and sending", unit=" patients", disable=None
    ):
        kinds = {
            (dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID)
            for dataset in treatment.objects
        }
        with storing(settings, peer, kinds, CALLER) as send:
            for dataset in treatment.objects:
                if dataset.Modality == "CT" and header_of(dataset).role is Role.CBCT:
                    sent_scans.add(dataset.SeriesInstanceUID)
                if scans and len(sent_scans) > scans:
                    return
                send(dataset)
        tqdm.write(f"Sent {treatment.patient_id} on {treatment.machine}: {story.name}.")


def _tell_how_to_get_in(node: Node) -> None:
    click.echo(f"\nThe dashboard is at {node.settings.dashboard.url}")
    if (file := accounts.first_password_file(node)).exists():
        # On a terminal only: anything else may be a log.
        on_terminal = sys.stdout.isatty()
        password = file.read_text().strip() if on_terminal else f"that stands in {file}"
        click.echo(f"Sign in as {accounts.FIRST_ADMINISTRATOR} with the password {password}\n")
