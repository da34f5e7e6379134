"""Playing simulated days to a node, over DICOM."""

import sys
from datetime import datetime

import click
from pydicom import uid
from sqlalchemy import select
from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.formats.header import Role, header_of
from isowatch.simulate.department import DEMO_PREFIX, RECENT, recent_days
from isowatch_services.cli.supervisor import supervising
from isowatch_services.core.access import accounts
from isowatch_services.core.node import Node, node_exists
from isowatch_services.core.settings import Peer, Settings, reachable_host
from isowatch_services.core.tables import Chart
from isowatch_services.core.upkeep.heartbeats import silent_services
from isowatch_services.exchange.sender import storing

_VOXEL_MM = 2.0
CALLER = "DEMO"


def play(settings: Settings, scans: int | None, seed: int, *, to_any_node: bool) -> None:
    """Unless `to_any_node`, whatever answers on the port must be the node of these settings."""
    listener = settings.listener
    host = reachable_host(listener.host)
    peer = Peer(name="The node", host=host, port=listener.port, ae_title=listener.ae_title)
    if _answers(peer, settings):
        node = Node(settings) if node_exists(settings) else None
        if not (to_any_node or (node and _is_listening(node))):
            raise InputError(
                f"What answers on port {peer.port} is not the node in {settings.data_dir}, so it"
                " gets no simulated patients. Stop it, or choose other ports with"
                " ISOWATCH_LISTENER_PORT and ISOWATCH_DASHBOARD_PORT."
            )
        _send_days(peer, settings, scans, seed, _next_number(node) if node else 1)
        click.echo(f"The dashboard is at {settings.dashboard.url}")
        return
    node = Node(settings)
    click.echo(f"Starting a node in {settings.data_dir}.")
    with supervising(node, is_quiet=True) as supervisor:
        while not supervisor.is_ready:
            supervisor.poll()
        _tell_how_to_get_in(node)
        click.echo("You can look while the patients arrive.")
        _send_days(peer, settings, scans, seed, _next_number(node))
        _tell_how_to_get_in(node)
        click.echo("On Today, press n for the first flag. Ctrl-C here stops the node.")
        while True:
            supervisor.poll()


def _answers(peer: Peer, settings: Settings) -> bool:
    try:
        with storing(settings, peer, [(uid.CTImageStorage, uid.ExplicitVRLittleEndian)], CALLER):
            return True
    except ConnectionRefusedError:  # it is there, and rejects the caller
        raise
    except ConnectionError:
        return False


def _is_listening(node: Node) -> bool:
    with node.database.read() as db:
        return "listener" not in silent_services(db)


def _next_number(node: Node) -> int:
    """An earlier demo's patients must not get a second course, or another body."""
    with node.database.read() as db:
        ids = db.scalars(select(Chart.patient_id).where(Chart.patient_id.startswith(DEMO_PREFIX)))
        numbers = [patient_id.removeprefix(DEMO_PREFIX) for patient_id in ids]
    return 1 + max(map(int, filter(str.isdecimal, numbers)), default=0)


def _send_days(
    peer: Peer, settings: Settings, scans: int | None, seed: int, first_number: int
) -> None:
    until = datetime.now(settings.time_zone).replace(tzinfo=None)
    patients = recent_days(until, seed, _VOXEL_MM, first_number)
    sent_scans: set[str] = set()
    for story, treatment in tqdm(
        patients, "Simulating and sending", len(RECENT), unit=" patients", disable=None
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
        sys.stdout.flush()


def _tell_how_to_get_in(node: Node) -> None:
    click.echo(f"\nThe dashboard is at {node.settings.dashboard.url}")
    if (file := accounts.first_password_file(node)).exists():
        # On a terminal only: anything else may be a log.
        on_terminal = sys.stdout.isatty()
        password = file.read_text().strip() if on_terminal else f"that stands in {file}"
        click.echo(f"Sign in as {accounts.FIRST_ADMINISTRATOR} with the password {password}\n")
