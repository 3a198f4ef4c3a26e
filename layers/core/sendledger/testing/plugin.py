"""The pytest plugin. pytest loads it for every run, so it imports the rest only when a fixture is used."""

import os
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from sendledger.testing.mailbox import Mailbox
    from sendledger.testing.postgres_server import Server


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("sendledger_templates", "folder of the templates that `mailbox` pushes", default="templates")


def _require_local_extra() -> None:
    if not find_spec("aiohttp"):
        pytest.fail("sendledger's fixtures need its `local` extra: install it again as sendledger[local].", False)


@pytest.fixture(scope="session")
def _sendledger_server() -> Iterator[tuple["Server", str]]:
    _require_local_extra()
    from sendledger.db.database import Database
    from sendledger.db.migrate import migrate
    from sendledger.testing.postgres import postgres

    with postgres(os.environ) as server:
        template = server.create_database()
        with Database(template) as database:
            migrate(database, "development")
        yield server, template
        server.drop_database(template)


@pytest.fixture
def sendledger_database_url(_sendledger_server: tuple["Server", str]) -> Iterator[str]:
    """A new database for this test. Override it to use your app's own test database."""
    server, template = _sendledger_server
    url = server.create_database(template=template)
    yield url
    server.drop_database(url)


@pytest.fixture
def sendledger_templates(pytestconfig: pytest.Config) -> Path | None:
    """The folder that `mailbox` pushes: the `sendledger_templates` ini option. Override it with None for none."""
    folder = Path(pytestconfig.rootpath, pytestconfig.getini("sendledger_templates"))
    if not any(folder.glob("*/template.toml")):
        pytest.fail(
            f"{folder} holds no mail templates. Name their folder in the ini option sendledger_templates.", False
        )
    return folder


@pytest.fixture
def sendledger_settings() -> dict[str, str]:
    """More SENDLEDGER_… settings for `mailbox`, which reads neither the environment nor .env."""
    return {}


@pytest.fixture
def mailbox(
    sendledger_database_url: str, sendledger_templates: Path | None, sendledger_settings: dict[str, str]
) -> Iterator["Mailbox"]:
    """Sends what the test has committed, through the real SQL and sender to a stand-in provider."""
    _require_local_extra()
    from sendledger.testing.mailbox import Mailbox
    from sendledger.testing.sandbox import Sandbox

    with Sandbox({**sendledger_settings, "SENDLEDGER_DATABASE_URL": sendledger_database_url}) as sandbox:
        if sendledger_templates:
            sandbox.push(sendledger_templates, "pytest")
        yield Mailbox(sandbox)
