from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from isowatch_services.cli.options import config_option, json_option, print_json, printable
from isowatch_services.core.access.roles import ROLES

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

    from isowatch_services.core.tables import User

ROW_ID = click.IntRange(1, 2**31 - 1)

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
    from isowatch_services.core.access import accounts
    from isowatch_services.core.node import open_node
    from isowatch_services.core.settings import load_settings
    from isowatch_services.core.trail import audit

    node = open_node(load_settings(config_path))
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
    from isowatch_services.core.access import accounts
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit

    node = open_existing_node(config_path)
    new_password = _read_password(password_stdin)
    with node.database.write() as db:
        user = accounts.named_user(db, name)
        accounts.set_password(db, user, new_password, audit.operator())
    accounts.forget_first_password(node, user)
    click.echo(f"Changed the password of {user.name}.")


@command.command()
@click.argument("name")
@click.argument("role", type=click.Choice(ROLES, case_sensitive=False), metavar="ROLE")
@config_option
def role(name: str, role: str, config_path: Path | None) -> None:
    """Make a user a viewer, reviewer, auditor or admin."""
    from isowatch_services.core.access import accounts
    from isowatch_services.core.trail import audit

    with _editing(name, config_path) as (db, user):
        accounts.set_role(db, user, role, audit.operator())
    click.echo(f"{user.name} is now {role}.")


@command.command()
@click.argument("name")
@config_option
def unlock(name: str, config_path: Path | None) -> None:
    """End a lock-out."""
    from isowatch_services.core.access import accounts
    from isowatch_services.core.trail import audit

    with _editing(name, config_path) as (db, user):
        accounts.unlock(db, user, audit.operator())
    click.echo(f"{user.name} may sign in again.")


@command.command()
@click.argument("name")
@click.option("--label", default="", help="What the token is for.")
@click.option("--days", type=click.IntRange(1, 3650), help="How long it lasts.  [default: always]")
@click.option("--revoke", is_flag=True, help="End all of the user's tokens, and print none.")
@click.option("--revoke-id", type=ROW_ID, help="End one token, by its number in `user tokens`.")
@config_option
def token(
    name: str,
    label: str,
    days: int | None,
    revoke: bool,
    revoke_id: int | None,
    config_path: Path | None,
) -> None:
    """Print a new API token. It cannot be shown again."""
    from isowatch_services.core.access import accounts
    from isowatch_services.core.trail import audit

    with _editing(name, config_path) as (db, user):
        if revoke or revoke_id:
            accounts.revoke_tokens(db, user, audit.operator(), revoke_id)
            return
        issued = accounts.issue_token(db, user, audit.operator(), label=label, days=days)
    click.echo(issued)


@command.command()
@click.argument("name")
@click.option("--undo", is_flag=True, help="Let the user in again.")
@config_option
def disable(name: str, undo: bool, config_path: Path | None) -> None:
    """Shut a user out. Their sign-offs stay."""
    from isowatch_services.core.access import accounts
    from isowatch_services.core.trail import audit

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
        users = db.scalars(select(User).order_by(User.name)).all()
    if as_json:
        rows = [{"name": user.name, "role": user.role, "disabled": user.disabled} for user in users]
        print_json({"users": rows})
        return
    for user in users:
        states = ", directory" * (not user.password_hash) + ", locked" * user.is_locked
        click.echo(f"{user.name:24} {user.role}{states}{', disabled' * user.disabled}")


@command.command()
@config_option
@json_option
def tokens(config_path: Path | None, as_json: bool) -> None:
    """Show whose tokens there are, and what for."""
    from isowatch_services.core.access.accounts import describe_tokens
    from isowatch_services.core.node import open_existing_node

    with open_existing_node(config_path).database.read() as db:
        rows = describe_tokens(db)
    if as_json:
        print_json({"tokens": rows})
        return
    for row in rows:
        span = f"{row['created_at'][:10]} to {(row['expires_at'] or 'revocation')[:10]}"
        click.echo(printable(f"{row['id']:<4} {row['user']:24} {span}  {row['label']}".rstrip()))


@contextmanager
def _editing(name: str, config_path: Path | None) -> "Iterator[tuple[Session, User]]":
    from isowatch_services.core.access.accounts import named_user
    from isowatch_services.core.node import open_existing_node

    with open_existing_node(config_path).database.write() as db:
        yield db, named_user(db, name)


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return click.open_file("-").readline().rstrip("\r\n")  # type: ignore[no-any-return]
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
