"""What each stored format holds opens, whole, under today's code."""

import gzip
import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from sendledger.db.database import Database
from sendledger.db.migrate import migrate
from sendledger.web import links
from sendledger.web.http import Request
from tests.harness import App, schema

FORMATS = sorted(Path(__file__).parent.glob("format_*.json"))
STATES = {"scheduled", "pending", "sending", "sent", "failed", "suppressed", "cancelled", "expired"}
# These describe the installed code, so migrating rewrites them.
ABOUT_THE_CODE = {"migrations", "migrated_grants", "templates"}


def contents(url):
    with psycopg.connect(url) as connection:
        tables = connection.execute("select tablename from pg_tables where schemaname = 'sendledger'").fetchall()
        return {
            table: [row for (row,) in connection.execute(f"select to_jsonb(t) from sendledger.{table} t")]
            for (table,) in tables
            if table not in ABOUT_THE_CODE
        }


def test_there_is_a_format_to_open():
    assert FORMATS


@pytest.mark.parametrize("frozen", FORMATS, ids=lambda frozen: frozen.stem)
def test_stored_format_is_whole_after_migrating(server, database_url, provider, tmp_path, request, frozen):
    facts = json.loads(frozen.read_text())
    url = server.create_database()
    request.addfinalizer(lambda: server.drop_database(url))
    load = [server.bin("psql"), "-Xq1", "-v", "ON_ERROR_STOP=1", server.owner_url(url)]
    dump = gzip.decompress(frozen.with_suffix(".sql.gz").read_bytes())
    subprocess.run(load, input=dump, check=True, stdout=subprocess.DEVNULL)
    before = contents(url)

    with Database(server.owner_url(url)) as database:
        migrate(database, "production")
    after = contents(url)
    for table, rows in before.items():
        assert all(any(row.items() <= kept.items() for kept in after[table]) for row in rows), table
    assert schema(server, url) == schema(server, database_url)

    with App(server, url, provider, tmp_path) as app:
        app.pass_time(float(app.value("select extract(epoch from %s - now())", facts["frozen_at"])))
        assert app.states() == facts["states"] and facts["states"].keys() == STATES

        paths = {name: urlsplit(link).path for name, link in facts["links"].items()}
        pages = links.build(app.environ, app.database("links"))
        form = {"content-type": "application/x-www-form-urlencoded"}
        for name in ("unsubscribe", "unsubscribe_erased", "confirm"):
            assert pages(Request("POST", paths[name], {}, form, b"List-Unsubscribe=One-Click")).status == 200
        assert app.value("select count(*) from sendledger.opt_outs") == 3
        assert app.value("select count(*) from sendledger.confirmed_addresses") == 1
        (reset,) = app.database("app").rows(dict, "redeem", paths["reset"].rpartition("/")[2], "reset_password")
        assert reset["outcome"] == "success"

        app.enqueue("reader", "news", ["verified:reader@example.com"], {"n": "reader"})
        app.enqueue("again", recipients=["verified:bouncer@example.com"])
        app.run_until_finished(step=600)
        assert sorted(mail.to.partition("@")[0] for mail in app.mail) == ["doubted", "doubted", "pending", "scheduled"]
