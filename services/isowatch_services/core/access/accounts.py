"""Users, their passwords and their API tokens."""

import re
import secrets
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from sqlalchemy import delete, or_, select
from sqlalchemy.orm import Session
from werkzeug.security import check_password_hash, generate_password_hash

from isowatch.errors import InputError
from isowatch.keys import key_of
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.secret_files import secret_in
from isowatch_services.core.settings.access import Ldap
from isowatch_services.core.tables import Token, User, now
from isowatch_services.core.trail import audit

DIRECTORY = "isowatch:directory"
FIRST_ADMINISTRATOR = "admin"
MIN_PASSWORD_LENGTH = 8
MAX_FAILED_SIGN_INS = 10
LOCK_OUT = timedelta(minutes=5)

_NAME = re.compile(r"\w[\w.@'-]{0,63}")


def find_user(db: Session, name: str) -> User | None:
    name = name.strip().casefold()
    query = select(User).where(User.name == name).with_for_update()
    return db.scalar(query) if _NAME.fullmatch(name) else None


def named_user(db: Session, name: str) -> User:
    if user := find_user(db, name):
        return user
    raise InputError(f"There is no user {name!r}. `isowatch user list` shows them.")


def add_user(db: Session, name: str, role: str, password: str, actor: str) -> None:
    name = name.strip().casefold()
    if not _NAME.fullmatch(name):
        raise InputError("A user's name has 1 to 64 letters, digits or the marks . @ ' - _")
    lock(db, "users")
    if find_user(db, name):
        raise InputError(f"There is already a user {name!r}.")
    user = User(name=name, role=role)
    _give_password(user, password)
    db.add(user)
    audit.record(db, actor, "user added", user=name, role=role)


def set_password(db: Session, user: User, password: str, actor: str) -> None:
    _require_local(user, "password")
    _give_password(user, password)
    audit.record(db, actor, "password changed", user=user.name)


def _give_password(user: User, password: str) -> None:
    if len(password) < MIN_PASSWORD_LENGTH:
        raise InputError(f"A password needs at least {MIN_PASSWORD_LENGTH} characters.")
    user.password_hash = generate_password_hash(password)
    user.failed_sign_ins, user.locked_until = 0, None
    end_sessions(user)


def end_sessions(user: User) -> None:
    user.session_key = secrets.token_hex(16)


def set_disabled(db: Session, user: User, disabled: bool, actor: str) -> None:
    user.disabled = disabled
    if disabled:
        end_sessions(user)
        revoke_tokens(db, user, actor)
    audit.record(db, actor, "user disabled" if disabled else "user enabled", user=user.name)


def set_role(db: Session, user: User, role: str, actor: str) -> None:
    _require_local(user, "role")
    _change_role(db, user, role, actor)


def _change_role(db: Session, user: User, role: str, actor: str) -> None:
    if role != user.role:
        audit.record(db, actor, "role changed", user=user.name, role=role, before=user.role)
        user.role = role


def _require_local(user: User, what: str) -> None:
    if not user.password_hash:
        raise InputError(f"The {what} of {user.name} is kept in the directory.")


def unlock(db: Session, user: User, actor: str) -> None:
    user.failed_sign_ins, user.locked_until = 0, None
    audit.record(db, actor, "user unlocked", user=user.name)


def authenticate(node: Node, name: str, password: str, **origin: object) -> User | None:
    """A local account goes before the directory's. Raises ConnectionError if that is away."""
    with node.database.read() as db:
        user = find_user(db, name)
    known_hash = user.password_hash if user else ""
    # Slow by design, so outside the lock.
    matches = check_password_hash(known_hash or _decoy_hash(), password)
    if not known_hash and node.settings.ldap:
        name, matches = _ask_directory(node, node.settings.ldap, name, password)
    with node.database.write() as db:
        user = find_user(db, name)
        if user is None:  # what was typed may be a password
            audit.record(db, "unknown", "sign-in failed", **origin)
            return None
        if matches and not (user.disabled or user.is_locked) and user.password_hash == known_hash:
            user.failed_sign_ins = 0
            audit.record(db, user.name, "signed in", **origin)
            return user
        audit.record(db, user.name, "sign-in failed", **origin)
        user.failed_sign_ins += 1
        if user.failed_sign_ins >= MAX_FAILED_SIGN_INS:
            user.failed_sign_ins, user.locked_until = 0, now() + LOCK_OUT
            audit.record(db, user.name, "user locked out", **origin)
        return None


def _ask_directory(node: Node, ldap: Ldap, typed_name: str, password: str) -> tuple[str, bool]:
    """The account's name, and whether the password is its. The account is made or updated."""
    from isowatch_services.core.access import directory  # ldap3 is slow to import

    person = directory.look_up(ldap, typed_name) if typed_name.strip().isprintable() else None
    name = (person.name if person else typed_name).strip().casefold()
    with node.database.write() as db:
        lock(db, "users")
        user = find_user(db, name)
        if user and user.password_hash:
            return "", False  # a namesake in the directory must not enter a local account
        if not (person and person.role and _NAME.fullmatch(name)):
            if user:
                end_sessions(user)
            return name, False
        if user is None:
            user = User(name=name, role=person.role, password_hash="")
            end_sessions(user)
            db.add(user)
            audit.record(db, DIRECTORY, "user added", user=name, role=person.role)
        _change_role(db, user, person.role, DIRECTORY)
    # Guesses made here must not go on to lock the account in the whole hospital.
    is_open = not (user.disabled or user.is_locked)
    return name, is_open and directory.knows_password(ldap, person, password)


@cache
def _decoy_hash() -> str:
    """Checked for an unknown name, so that the time taken does not tell who has an account."""
    return generate_password_hash(secrets.token_hex())


def issue_token(
    db: Session, user: User, actor: str, *, label: str = "", days: int | None = None
) -> str:
    if user.disabled:
        raise InputError(f"The user {user.name!r} is disabled.")
    if not user.password_hash:
        raise InputError(
            f"A token would outlast {user.name}'s place in the directory."
            " Give the script an account of its own with `isowatch user add`."
        )
    token = f"iw_{secrets.token_urlsafe(32)}"
    expires_at = now() + timedelta(days=days) if days else None
    row = Token(user_id=user.id, digest=key_of(token), label=label, expires_at=expires_at)
    db.add(row)
    db.flush()
    audit.record(db, actor, "token issued", user=user.name, token=row.id, label=label)
    return token


def revoke_tokens(db: Session, user: User, actor: str, token_id: int | None = None) -> None:
    """All of the user's, or one."""
    which = {} if token_id is None else {"id": token_id}
    removal = delete(Token).filter_by(user_id=user.id, **which).returning(Token.id)
    revoked = sorted(db.scalars(removal))
    if which and not revoked:
        raise InputError(f"{user.name} has no token {token_id}. See `isowatch user tokens`.")
    audit.record(db, actor, "tokens revoked", user=user.name, tokens=revoked)


def token_holder(db: Session, token: str) -> User | None:
    is_valid = or_(Token.expires_at.is_(None), Token.expires_at > now()), ~User.disabled
    return db.scalar(select(User).join(Token).where(Token.digest == key_of(token), *is_valid))


def describe_tokens(db: Session) -> list[dict[str, Any]]:
    return [
        {
            "id": token.id,
            "user": name,
            "label": token.label,
            "created_at": token.created_at.isoformat(),
            "expires_at": token.expires_at and token.expires_at.isoformat(),
        }
        for token, name in db.execute(select(Token, User.name).join(User).order_by(Token.id))
    ]


def session_secret(node: Node) -> str:
    return secret_in(node.private_folder("secrets") / "session-key")


def first_password_file(node: Node) -> Path:
    return node.private_folder("secrets") / "first-password.txt"


def make_first_administrator(node: Node) -> None:
    """Where there is none. The password goes to a private file, since logs travel."""
    with node.database.write() as db:
        lock(db, "users")
        administrators = select(User.id).where(User.role == "admin").limit(1)
        if db.scalar(administrators) or find_user(db, FIRST_ADMINISTRATOR):
            return
        password = secrets.token_urlsafe(15)
        add_user(db, FIRST_ADMINISTRATOR, "admin", password, "first start")
        first_password_file(node).touch(mode=0o600)
        first_password_file(node).write_text(password + "\n")


def forget_first_password(node: Node, user: User) -> None:
    if user.name == FIRST_ADMINISTRATOR:
        first_password_file(node).unlink(missing_ok=True)
