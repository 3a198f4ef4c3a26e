"""A real Postgres for tests and demos, from the best source at hand."""

import os
import re
import secrets
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from msgspec import Struct

from sendledger import settings
from sendledger.errors import SettingsError
from sendledger.testing.postgres_binaries import Binaries, find
from sendledger.testing.postgres_local import LocalPostgres
from sendledger.testing.postgres_server import Server, connect

__all__ = ["LocalPostgres", "Server", "chosen_binaries", "connect", "postgres"]

_CONTAINER_MAJOR = 18


class _Settings(Struct):
    test_database_url: str | None = None
    test_postgres: str = ""


@contextmanager
def postgres(environ: settings.Environ = os.environ) -> Iterator[Server]:
    """The server at SENDLEDGER_TEST_DATABASE_URL, else a container, else installed binaries, else embedded ones."""
    source, major = _choice(environ)
    if url := settings.read(_Settings, environ).test_database_url:
        given = Server(url)
        given.check()
        yield given
    elif source == "docker" or (source is None and _docker_answers()):
        with _container(major or _CONTAINER_MAJOR) as server:
            yield server
    else:
        with LocalPostgres(binaries=chosen_binaries(environ)) as local:
            yield local


def chosen_binaries(environ: settings.Environ = os.environ) -> Binaries:
    """The binaries that SENDLEDGER_TEST_POSTGRES asks for."""
    source, major = _choice(environ)
    return find(major, embedded={"installed": False, "embedded": True}.get(source or ""))


def _choice(environ: settings.Environ) -> tuple[str | None, int | None]:
    wanted = settings.read(_Settings, environ).test_postgres
    if not (parts := re.fullmatch(r"(docker|installed|embedded)?:?(\d\d)?", wanted.lower())):
        raise SettingsError(
            "SENDLEDGER_TEST_POSTGRES must be docker, installed, embedded, a major version, or both, as in embedded:18."
        )
    return parts[1], int(parts[2]) if parts[2] else None


def _docker_answers() -> bool:
    if not (find_spec("testcontainers") and shutil.which("docker")):
        return False
    try:
        return subprocess.run(["docker", "info"], capture_output=True, timeout=10).returncode == 0
    except subprocess.TimeoutExpired:
        return False


@contextmanager
def _container(major: int) -> Iterator[Server]:
    from testcontainers.postgres import PostgresContainer

    container = PostgresContainer(f"postgres:{major}", username="postgres", password=secrets.token_hex(16), driver=None)
    with container.with_command("postgres -c fsync=off -c max_connections=200"):
        yield Server(container.get_connection_url())
