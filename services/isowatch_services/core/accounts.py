"""Users, their passwords and their API tokens."""

import re
import secrets
from datetime import timedelta
from functools import cache
from pathlib import Path

from sqlalchemy import delete, select
from sqlalchemy.orm import Session
from werkzeug.security import check_password_hash, generate_password_hash

from isowatch.errors import InputError
from isowatch.keys import key_of
from isowatch_services.core import audit
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.secret_files import secret_in
from isowatch_services.core.tables import Token, User, now

ROLES = ("viewer", "reviewer", "auditor", "admin")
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


def authenticate(node: Node, name: str, password: str) -> User | None:
    with node.database.read() as db:
        user = find_user(db, name)
        known_hash = user.password_hash if user else _decoy_hash()
    matches = check_password_hash(known_hash, password)  # slow by design, so outside the lock
    with node.database.write() as db:
        user = find_user(db, name)
        if user is None:
            audit.record(db, "unknown", "sign-in failed")  # what was typed may be a password
            return None
        locked = user.disabled or (user.locked_until and user.locked_until > now())
        if matches and not locked and user.password_hash == known_hash:
            user.failed_sign_ins = 0
            audit.record(db, user.name, "signed in")
            return user
        audit.record(db, user.name, "sign-in failed")
        user.failed_sign_ins += 1
        if user.failed_sign_ins >= MAX_FAILED_SIGN_INS:
            user.failed_sign_ins, user.locked_until = 0, now() + LOCK_OUT
        return None


@cache
def _decoy_hash() -> str:
    """Checked for an unknown name, so that the time taken does not tell who has an account."""
    return generate_password_hash(secrets.token_hex())


def issue_token(db: Session, user: User, actor: str) -> str:
    if user.disabled:
        raise InputError(f"The user {user.name!r} is disabled.")
    token = f"iw_{secrets.token_urlsafe(32)}"
    db.add(Token(user_id=user.id, digest=key_of(token)))
    audit.record(db, actor, "token issued", user=user.name)
    return token


def revoke_tokens(db: Session, user: User, actor: str) -> None:
    db.execute(delete(Token).where(Token.user_id == user.id))
    audit.record(db, actor, "tokens revoked", user=user.name)


def token_holder(db: Session, token: str) -> User | None:
    return db.scalar(select(User).join(Token).where(Token.digest == key_of(token), ~User.disabled))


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
