from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from isowatch_services.cli.options import config_option, json_option, print_json

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from isowatch_services.core.tables import User

ROLES = ("viewer", "reviewer", "auditor", "admin")

password_option = click.option(
    "--password-stdin", is_flag=True, help="Read the password from standard input; else ask."
)


@click.group("user")
def command() -> None:
    """Manage accounts and API tokens."""


@command.command()
@click.argument("name")
@click.option("--role", type=click.Choice(ROLES, case_sensitive=False), required=True)
@password_option
@config_option
def add(name: str, role: str, password_stdin: bool, config_path: Path | None) -> None:
    """Make an account."""
    from isowatch_services.core import accounts, audit
    from isowatch_services.core.node import Node
    from isowatch_services.core.settings import load_settings

    node = Node(load_settings(config_path))
    password = _read_password(password_stdin)
    with node.database.write() as db:
        accounts.add_user(db, name, role, password, audit.operator())
    click.echo(f"Added {name} as {role} to the node in {node.settings.data_dir}.")


@command.command()
@click.argument("name")
@password_option
@config_option
def password(name: str, password_stdin: bool, config_path: Path | None) -> None:
    """Set a new password. This ends the user's sign-ins and any lock-out."""
    from isowatch_services.core import accounts, audit
    from isowatch_services.core.node import open_existing_node

    node = open_existing_node(config_path)
    new_password = _read_password(password_stdin)
    with node.database.write() as db:
        user = accounts.named_user(db, name)
        accounts.set_password(db, user, new_password, audit.operator())
    accounts.forget_first_password(node, user)
    click.echo(f"Changed the password of {user.name}.")


@command.command()
@click.argument("name")
@click.option("--revoke", is_flag=True, help="End all of the user's tokens, and print none.")
@config_option
def token(name: str, revoke: bool, config_path: Path | None) -> None:
    """Print a new API token. It cannot be shown again."""
    from isowatch_services.core import accounts, audit

    with _editing(name, config_path) as (db, user):
        if revoke:
            accounts.revoke_tokens(db, user, audit.operator())
            return
        issued = accounts.issue_token(db, user, audit.operator())
    click.echo(issued)


@command.command()
@click.argument("name")
@click.option("--undo", is_flag=True, help="Let the user in again.")
@config_option
def disable(name: str, undo: bool, config_path: Path | None) -> None:
    """Shut a user out. Their sign-offs stay."""
    from isowatch_services.core import accounts, audit

    with _editing(name, config_path) as (db, user):
        accounts.set_disabled(db, user, not undo, audit.operator())
    click.echo(f"{user.name} is {'enabled' if undo else 'disabled'}.")


@command.command("list")
@config_option
@json_option
def list_users(config_path: Path | None, as_json: bool) -> None:
    """Show the accounts."""
    from sqlalchemy import select

    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.tables import User

    with open_existing_node(config_path).database.read() as db:
        users = db.execute(select(User.name, User.role, User.disabled).order_by(User.name)).all()
    if as_json:
        print_json({"users": [user._asdict() for user in users]})
        return
    for name, role, disabled in users:
        click.echo(f"{name:24} {role}{', disabled' * disabled}")


@contextmanager
def _editing(name: str, config_path: Path | None) -> "Iterator[tuple[Session, User]]":
    from isowatch_services.core.accounts import named_user
    from isowatch_services.core.node import open_existing_node

    with open_existing_node(config_path).database.write() as db:
        yield db, named_user(db, name)


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return click.open_file("-").readline().rstrip("\r\n")  # type: ignore[no-any-return]
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
