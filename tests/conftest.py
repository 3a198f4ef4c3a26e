import os

import pytest
from hypothesis import HealthCheck, settings

from sendledger.db.database import Database
from sendledger.db.migrate import migrate
from sendledger.testing import standins
from sendledger.testing.postgres import postgres
from tests.harness import App

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="testing",
    AWS_SECRET_ACCESS_KEY="testing",
    AWS_DEFAULT_REGION="us-east-1",
    SAM_CLI_TELEMETRY="0",
)


@pytest.fixture(scope="session")
def server():
    with postgres() as running:
        yield running


@pytest.fixture(scope="session")
def migrated_template(server):
    """A production database, migrated by a login that is no superuser, for each test's database to copy."""
    url = server.create_database()
    with Database(server.owner_url(url)) as database:
        migrate(database, "production")
    yield url
    server.drop_database(url)


@pytest.fixture
def database_url(server, migrated_template):
    url = server.create_database(template=migrated_template)
    yield url
    server.drop_database(url)


@pytest.fixture
def provider(request):
    """Postmark's stand-in, or another: `@pytest.mark.parametrize("provider", ["Ses"], indirect=True)`."""
    with getattr(standins, getattr(request, "param", "Postmark"))(seed=1) as running:
        yield running


@pytest.fixture
def app(server, database_url, provider, tmp_path):
    with App(server, database_url, provider, tmp_path) as running:
        yield running
