"""Migrating, and what the commands say about bad settings."""

import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from sendledger.db import migrate
from sendledger.db.database import Database
from sendledger.db.errors import DatabaseError
from tests.harness import schema


@pytest.fixture
def empty_url(server):
    url = server.create_database()
    yield server.owner_url(url)
    server.drop_database(url)


def test_migrate_is_safe_to_race_and_to_repeat(server, database_url, empty_url):
    with Database(empty_url, connections=4) as database, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: migrate.migrate(database, "production"), range(6)))
    assert schema(server, empty_url) == schema(server, database_url)


def test_printed_script_installs_the_same_schema(app, server, empty_url):
    script = app.cli("migrate", "--sql").stdout
    subprocess.run([server.bin("psql"), "-Xq", "-v", "ON_ERROR_STOP=1", empty_url], input=script, text=True, check=True)
    assert schema(server, empty_url) == schema(server, app.url)


def test_migrating_again_keeps_mail_and_refuses_another_environment(app):
    app.enqueue()
    assert app.cli_json("migrate")["environment"] == "production"
    with (
        Database(app.environ["SENDLEDGER_DATABASE_URL"]) as database,
        pytest.raises(DatabaseError, match="stamped production"),
    ):
        migrate.migrate(database, "staging")
    assert app.drain() == {"accepted": 1}


def test_older_code_leaves_a_newer_schema_alone(app):
    app.sql("insert into sendledger.migrations values ('9999_newer')")
    app.sql("create or replace function sendledger.health() returns json language sql as 'select to_json(1)'")
    app.cli("migrate")
    assert app.value("select sendledger.health()") == 1


@pytest.mark.parametrize(
    ("settings", "names"),
    [
        ({"env": ""}, "Set SENDLEDGER_ENV"),
        ({"env": "prod"}, "one of development, production, staging"),
        ({"provider": "postmarc"}, "Choose from postmark"),
        ({"postmark_token": ""}, "SENDLEDGER_POSTMARK_TOKEN"),
        ({"postmark_url": "http://api.example"}, "https://"),
        ({"from": "nobody"}, "SENDLEDGER_FROM"),
        ({"batch_size": "many"}, "SENDLEDGER_BATCH_SIZE must be a whole number"),
        ({"lease_seconds": 10}, "three times"),
        ({"redirect_to": "qa@acme.example"}, "Production never redirects"),
        ({"unsubscribe_secret": "short"}, "16 characters"),
        ({"database_url": "postgresql://u:hunter2@localhost/x?port=-1"}, "must look like postgresql://"),
        ({"database_url": "mysql://u:hunter2@localhost/x"}, "must look like postgresql://"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_wrong_setting_gets_one_line(app, settings, names):
    app.configure(**settings)
    done = app.cli("drain", check=False)
    assert done.returncode == 1
    assert names in done.stderr and done.stderr.count("\n") == 1 and "hunter2" not in done.stderr


def test_database_trouble_gets_one_line(app, empty_url):
    app.provider.stop()
    closed_port = app.provider.url.rpartition(":")[2]
    for url, names in [
        (f"postgresql://u:hunter2@127.0.0.1:{closed_port}/x", "Cannot reach the database"),
        (empty_url.replace("@", "hunter2@"), "refused the user or password"),
        (re.sub(r":[^:/]*@", "@", empty_url), "refused the user or password"),
        (empty_url + "_x", "does not exist"),
        (empty_url, "Run: sendledger migrate"),
        (app.login_url("support"), "not allowed"),
    ]:
        app.configure(database_url=url)
        done = app.cli("drain", check=False)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1)
        assert names in done.stderr and "hunter2" not in done.stderr


def test_settings_file_that_is_not_utf8_gets_one_line(app):
    (app.folder / ".env").write_text("SENDLEDGER_ENV=production", encoding="utf-16")
    assert "Save it as UTF-8" in app.cli("drain", check=False).stderr


def test_url_of_something_that_is_not_postgres_gets_one_line():
    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as pool:
        url = f"postgresql://u:hunter2@127.0.0.1:{listener.getsockname()[1]}/x"
        asked = pool.submit(Database(url).call, "health")
        with listener.accept()[0] as client:
            client.sendall(b"H\0\0\0\4")
            assert "Cannot reach the database" in str(asked.exception())
