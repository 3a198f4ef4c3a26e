import os
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import trustme
from pg8000.native import Connection, DatabaseError

from sendledger.errors import SendledgerError
from sendledger.testing.postgres import LocalPostgres, connect, postgres
from sendledger.testing.postgres_binaries import available


def value(url, query):
    with connect(url) as connection:
        return connection.run(query)[0][0]


@pytest.fixture(scope="module")
def embedded():
    with postgres({"SENDLEDGER_TEST_POSTGRES": "embedded:18"}) as server:
        yield server


@pytest.fixture
def reachable_directory():
    """Unlike tmp_path, the server's user can get there when the tests run as root."""
    directory = Path(tempfile.mkdtemp())
    yield directory
    shutil.rmtree(directory)


def test_the_server_is_the_one_asked_for_in_utf8_on_loopback_only(embedded):
    assert embedded.major == 18
    assert value(embedded.url, "show server_encoding") == "UTF8"
    assert value(embedded.url, "show listen_addresses") == "127.0.0.1"
    assert value(embedded.url, "show unix_socket_directories") == ""


def test_nobody_gets_in_without_the_password(embedded):
    with pytest.raises(DatabaseError, match="28P01"):
        value(embedded.url.replace(urlsplit(embedded.url).password, "wrong"), "select 1")
    assert embedded.directory.stat().st_mode & 0o077 == 0


def test_the_owner_is_no_superuser_and_its_database_can_be_copied_dumped_and_dropped(embedded):
    original = embedded.create_database()
    owner = embedded.owner_url(original)
    rights = "select array[rolsuper, rolcreaterole, rolcreatedb] from pg_roles where rolname = current_user"
    assert value(owner, rights) == [False, True, True]
    value(owner, "create schema app; create table app.kept as select 7 as n; select 1")

    copy = embedded.create_database(template=original)
    with connect(original):
        embedded.drop_database(original)

    assert "CREATE TABLE app.kept" in subprocess.check_output([embedded.bin("pg_dump"), copy], text=True)
    with pytest.raises(DatabaseError, match="3D000"):
        value(original, "select 1")


def test_a_given_url_is_used_and_can_be_shared(embedded):
    ours = embedded.owner_url(embedded.create_database())
    with postgres({"SENDLEDGER_TEST_DATABASE_URL": embedded.url}) as given:
        assert given.url == embedded.url
        assert value(given.owner_url(given.create_database()), "select 1") == 1
        assert given.bin("pg_dump").exists()
    assert value(ours, "select 1") == 1


def test_a_given_url_that_fails_is_named_without_its_password(embedded):
    wrong = {"SENDLEDGER_TEST_DATABASE_URL": embedded.url.replace(urlsplit(embedded.url).password, "hunter2")}
    with pytest.raises(SendledgerError, match="Check SENDLEDGER_TEST_DATABASE_URL") as raised, postgres(wrong):
        pass
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(("choice", "message"), [("sqlite", "must be docker"), ("embedded:99", "no Postgres 99")])
def test_an_impossible_choice_is_named(choice, message):
    with pytest.raises(SendledgerError, match=message), postgres({"SENDLEDGER_TEST_POSTGRES": choice}):
        pass


def test_a_kept_directory_survives_a_crash_and_a_new_server(reachable_directory):
    with LocalPostgres(directory=reachable_directory, settings={"cluster_name": "it's ours"}) as server:
        value(server.url, "create table kept as select 7 as n; select 1")
        with pytest.raises(SendledgerError, match="Another Postgres"), LocalPostgres(directory=reachable_directory):
            pass
        server.restart("immediate")
        assert value(server.url, "show cluster_name") == "it's ours"
    with LocalPostgres(directory=reachable_directory, port=server.port) as again:
        assert again.url == server.url
        assert value(again.url, "select n from kept") == 7


def test_a_directory_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SendledgerError, match="holds other files"), LocalPostgres(directory=tmp_path):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_taken_port_is_named_and_leaves_nothing_behind():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        server = LocalPostgres(port=taken.getsockname()[1])
        with pytest.raises(SendledgerError, match="already in use"), server:
            pass
    assert not server.directory.exists()


def test_tls_presents_the_given_certificate(tmp_path):
    if all(binaries.embedded for binaries in available()):
        pytest.skip("TLS needs an installed Postgres")
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "certificate")
    issued.private_key_pem.write_to_path(tmp_path / "key")

    with LocalPostgres(tls=(tmp_path / "certificate", tmp_path / "key")) as server:
        login = {"password": urlsplit(server.url).password, "host": "127.0.0.1", "port": server.port}
        with Connection("postgres", ssl_context=context, **login) as connection:
            assert connection.run("select ssl from pg_stat_ssl where pid = pg_backend_pid()") == [[True]]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "killed"])
def test_nothing_outlives_the_process_that_started_it(ending):
    script = (
        "import signal\n"
        "from sendledger.testing.postgres import LocalPostgres\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "with LocalPostgres() as server: print(server.port, server.directory, flush=True); input()"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], text=True, start_new_session=True, **pipes) as process:
        port, directory = process.stdout.readline().split()
        assert Path(directory).exists()
        os.killpg(process.pid, ending)
        process.wait()

    deadline = time.monotonic() + 30
    while Path(directory).parent.exists():
        assert time.monotonic() < deadline
        time.sleep(0.02)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", int(port)))
