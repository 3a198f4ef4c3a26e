"""The deployed functions' database logins: creating them, and following a password that changes."""

from base64 import b64encode
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from urllib.parse import quote

from msgspec import Struct
from pg8000.native import identifier, literal
from scramp import ScramMechanism

from sendledger.db.connection import Connection, parse
from sendledger.db.database import Database
from sendledger.db.errors import DatabaseError
from sendledger.errors import SettingsError

ROLES = ("app", "sender", "reconcile", "links", "feedback", "operator", "support")

_LONGEST_NAME = 63
_WRONG_PASSWORD = "28P01"
# A frozen Lambda cannot hang up, so the server does, a little after `Database` has stopped reusing the connection.
_IDLE_TIMEOUT = "150s"

_INSTALL = """
begin
  perform pg_advisory_xact_lock(hashtext('sendledger.migrate'));
  if not exists (select from pg_roles where rolname = {name}) then
    create role {login} login;
  end if;
  alter role {login} password {verifier};
  alter role {login} set idle_session_timeout = '{idle_timeout}';
  revoke {other_roles} from {login};
  grant {roles} to {login};
  execute format('grant connect on database %I to %I', current_database(), {name});
end
"""


class Login(Struct, frozen=True):
    """A secret's JSON, in the form that RDS uses for its master user."""

    username: str
    password: str

    def __repr__(self) -> str:
        return self.username

    def url(self, address: str) -> str:
        """`address` is host:port/database."""
        user, password = quote(self.username, safe=""), quote(self.password, safe="")
        return f"postgresql://{user}:{password}@{address}?sslmode=verify-full"


def install(owner: Database, login: Login, roles: Sequence[str]) -> None:
    """Creates the login or updates it, so that it has this password and, of our roles, only these."""
    if len(login.username.encode()) > _LONGEST_NAME:
        raise SettingsError(f"The login {login!r} is over Postgres's {_LONGEST_NAME} bytes. Use a shorter stack name.")
    body = _INSTALL.format(
        name=literal(login.username),
        login=identifier(login.username),
        verifier=literal(_verifier(login.password)),
        idle_timeout=_IDLE_TIMEOUT,
        roles=", ".join(identifier(f"sendledger_{role}") for role in roles),
        other_roles=", ".join(f"sendledger_{role}" for role in ROLES if role not in roles),
    )
    try:
        with owner.connection() as connection:
            connection.run_script(f"set local client_min_messages = error; do {literal(body)}")
    except DatabaseError as error:
        if error.sqlstate != "42501":
            raise
        raise DatabaseError(
            error.sqlstate,
            f"The owner may not set up the login {login!r}. It needs CREATEROLE, and from Postgres 16 on the ADMIN "
            "option on that login and on the sendledger_… roles, if someone else created them.",
        ) from None


def _verifier(password: str) -> str:
    """What Postgres stores. Sending this keeps the password itself out of statement logs and pg_stat_activity."""
    *parts, rounds = ScramMechanism("SCRAM-SHA-256").make_auth_info(password, iteration_count=4096)
    salt, stored_key, server_key = (b64encode(part).decode() for part in parts)
    return f"SCRAM-SHA-256${rounds}:{salt}${stored_key}:{server_key}"


class RotatingDatabase(Database):
    """When the server refuses the password, asks for the current URL and tries once more."""

    def __init__(self, url: str, current_url: Callable[[], str], *, ca_file: str | None, timeout: float | None) -> None:
        super().__init__(url, ca_file=ca_file, timeout=timeout)
        self._current_url = current_url

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        with ExitStack() as held:
            try:
                connection = held.enter_context(super().connection())
            except DatabaseError as error:
                if error.sqlstate != _WRONG_PASSWORD:
                    raise
                self._address = parse(self._current_url(), self._address.ca_file)
                connection = held.enter_context(super().connection())
            yield connection
