"""A running Postgres that tests may create databases in."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from pg8000.native import Connection, DatabaseError, InterfaceError, identifier, literal

from sendledger.errors import SendledgerError
from sendledger.testing.postgres_binaries import client_program

OWNER = "test_owner"
_ALREADY_EXISTS = ("42710", "23505")


@contextmanager
def connect(url: str) -> Iterator[Any]:
    """A plain pg8000 connection in autocommit. It does not verify TLS, so it is for test servers only."""
    parts = urlsplit(url)
    with Connection(
        user=unquote(parts.username or "postgres"),
        password=unquote(parts.password or ""),
        host=parts.hostname,
        port=parts.port or 5432,
        database=_database_name(url) or None,
        timeout=60,
    ) as connection:
        yield connection


class Server:
    """`url` is an administrator's."""

    def __init__(self, url: str) -> None:
        self.url = url

    @cached_property
    def major(self) -> int:
        return int(self._run("show server_version_num")[0][0]) // 10_000

    def bin(self, program: str) -> Path:
        """The path of a client program, such as `pg_dump`, that is new enough for this server."""
        return client_program(program, self.major)

    def create_database(self, template: str | None = None, owner: str | None = None) -> str:
        """The administrator's URL of a new database: a copy of `template` (a name or a URL), if given.

        It belongs to the role `owner`, by default the login of `owner_url`.
        """
        name = f"test_{secrets.token_hex(8)}"
        source = _database_name(template) if template else "template0"
        self._run(f"create database {name} template {identifier(source)} owner {identifier(owner or self._owner[0])}")
        return urlsplit(self.url)._replace(path=f"/{name}").geturl()

    def drop_database(self, url: str) -> None:
        self._run(f"drop database if exists {identifier(_database_name(url))} with (force)")

    def owner_url(self, url: str) -> str:
        """The same database, as a login like RDS's master user: CREATEROLE and CREATEDB, but no superuser."""
        parts = urlsplit(url)
        return parts._replace(netloc=f"{':'.join(self._owner)}@{parts.netloc.rpartition('@')[2]}").geturl()

    @cached_property
    def _owner(self) -> tuple[str, str]:
        # Derived, so that test processes sharing one server agree on the password.
        password = hashlib.sha256(f"{OWNER}:{urlsplit(self.url).password}".encode()).hexdigest()
        try:
            self._run(f"create role {OWNER} login createrole createdb password {literal(password)}")
        except DatabaseError as error:
            if error.args[0]["C"] not in _ALREADY_EXISTS:
                raise
        return OWNER, password

    def check(self) -> None:
        try:
            self._run("select 1")
        except (DatabaseError, InterfaceError, ValueError):
            raise SendledgerError(
                "Cannot log in to the test Postgres. Check SENDLEDGER_TEST_DATABASE_URL, or unset it to start one."
            ) from None

    def _run(self, statement: str) -> Any:
        with connect(self.url) as connection:
            return connection.run(statement)


def _database_name(name_or_url: str) -> str:
    return unquote(urlsplit(name_or_url).path.lstrip("/"))
