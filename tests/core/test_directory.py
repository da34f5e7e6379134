import pytest

from isowatch.errors import InputError
from isowatch_services.core.access import accounts, directory
from isowatch_services.core.settings.access import Ldap
from isowatch_services.core.tables import User
from tests.support.institution import BASE, Certificates, openldap
from tests.support.nodes import rows
from tests.support.programs import free_ports

PEOPLE = {"service": "looks", "Ann": "pässword²", "bob": "bob's", "cook": "soup", "admin": "theirs"}
GROUPS = {"physics": ["Ann"], "staff": ["Ann", "bob", "admin"]}

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:ldap3")


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture(autouse=True)
def _quick_decoy(monkeypatch):
    monkeypatch.setattr(accounts, "_decoy_hash", lambda: "pbkdf2:sha256:1$salt$00")


@pytest.fixture(scope="module")
def ldap(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ldap")
    certificates = Certificates(folder, "localhost")
    with openldap(folder, certificates, PEOPLE, GROUPS) as (plain, secure):

        def settings(url="ldaps://localhost:{secure}", **changes):
            return {
                "url": url.format(plain=plain, secure=secure),
                "ca_file": certificates.ca,
                "bind_dn": f"cn=service (staff),{BASE}",
                "bind_password": "looks",
                "base_dn": BASE,
                "name_attributes": ["uid", "mail"],
                "reviewer_groups": f"cn=physics,{BASE}",
                "viewer_groups": [f"cn=staff,{BASE}"],
            } | changes

        yield settings


def signed_in(node, name, password):
    user = accounts.authenticate(node, name, password)
    return user and (user.name, user.role)


@pytest.mark.parametrize("url", ["ldaps://localhost:{secure}", "ldap://localhost:{plain}"])
def test_groups_give_the_role_and_each_spelling_is_one_account(make_node, ldap, url):
    node = make_node(ldap=ldap(url))

    for typed in ("ann", " ANN ", "HOSPITAL\\ann", "ann@example.org"):
        assert signed_in(node, typed, PEOPLE["Ann"]) == ("ann", "reviewer")
    assert signed_in(node, "bob", "bob's") == ("bob", "viewer")
    assert [user.name for user in rows(node, User)] == ["ann", "bob"]


def test_only_the_right_password_of_a_group_member_opens(make_node, ldap):
    node = make_node(ldap=ldap())
    attempts = [("bob", ""), ("bob", "wrong"), ("cook", "soup"), ("nobody", "x"), ("", "")]
    attempts += [("b*", "bob's"), ("x)(uid=bob", "bob's"), ("bob\0", "bob's"), ("x\\", "x")]

    assert [signed_in(node, *attempt) for attempt in attempts] == [None] * len(attempts)


def test_a_namesake_in_the_directory_does_not_enter_a_local_account(make_node, ldap):
    node = make_node(ldap=ldap())
    accounts.make_first_administrator(node)

    assert signed_in(node, "admin", "theirs") is None
    assert signed_in(node, "admin@example.org", "theirs") is None


def test_a_locked_account_sends_the_directory_no_more_guesses(make_node, ldap, monkeypatch):
    node = make_node(ldap=ldap())
    for _ in range(accounts.MAX_FAILED_SIGN_INS):
        signed_in(node, "bob@example.org", "wrong")

    with monkeypatch.context() as patch:
        patch.delattr(directory, "knows_password")
        assert signed_in(node, "bob", "bob's") is None
    with node.database.write() as db:
        accounts.unlock(db, accounts.named_user(db, "bob"), "test")
    assert signed_in(node, "bob", "bob's")


def test_the_directory_keeps_the_last_word_on_an_account(make_node, ldap):
    node = make_node(ldap=ldap())
    before = accounts.authenticate(node, "ann", PEOPLE["Ann"])
    with node.database.write() as db, pytest.raises(InputError, match="outlast"):
        accounts.issue_token(db, before, "test")

    assert signed_in(make_node(ldap=ldap(reviewer_groups=[])), "ann", PEOPLE["Ann"])[1] == "viewer"
    node = make_node(ldap=ldap(viewer_groups=[], base_dn=f"cn=bob (staff),{BASE}"))
    assert signed_in(node, "ann", PEOPLE["Ann"]) is None
    assert rows(node, User)[0].session_key != before.session_key


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"ca_file": None}, "certificate verify failed"),
        ({"url": "ldaps://127.0.0.1:{secure}"}, "doesn't match"),
        ({"url": "ldap://127.0.0.1:{plain}"}, "doesn't match"),
        ({"bind_password": "old"}, "refuses bind_dn"),
        ({"reviewer_groups": f"cn=fysics,{BASE}"}, "cn=fysics"),
    ],
)
def test_a_directory_that_cannot_be_trusted_or_used_says_why(ldap, changes, cause):
    with pytest.raises(ConnectionError, match=cause):
        directory.look_up(Ldap(**ldap(**changes)), "ann")


def test_local_accounts_work_while_the_directory_is_away(make_node, ldap):
    node = make_node(ldap=ldap(f"ldap://127.0.0.1:{free_ports(1)[0]}"))
    with node.database.write() as db:
        accounts.add_user(db, "local", "admin", "long enough", "test")

    assert signed_in(node, "local", "long enough")
    with pytest.raises(ConnectionError):
        signed_in(node, "ann", PEOPLE["Ann"])
