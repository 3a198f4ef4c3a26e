import logging
import socket
import ssl
import time
from contextlib import closing

import pytest
import trustme

from sendledger.providers import transport
from sendledger.providers.transport import CallFailed, Transport
from tests.integration.providers.support import http, raw_server


def failure(url, timeout=10, body=b"{}"):
    with pytest.raises(CallFailed) as failed:
        Transport(url, timeout, 1).call("POST", "/", {}, body)
    return failed.value.reason, failed.value.left


def test_a_connection_is_reused_only_while_it_is_fresh(monkeypatch):
    with raw_server() as server, closing(Transport(server.url, 10, 2)) as client:
        server.answer, server.keep_alive = http(200, b"ok"), True
        assert [client.call("GET", "/", {}).body for _ in range(3)] == [b"ok"] * 3
        assert server.connections == 1
        assert client._pool.pool.queue[-1].sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
        monkeypatch.setattr(transport, "MAX_IDLE_SECONDS", 0)
        client.call("GET", "/", {})
        assert server.connections == 2


def test_chunked_answers_are_read_whole_and_keep_the_connection():
    with raw_server() as server, closing(Transport(server.url, 10, 1)) as client:
        server.answer = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\n\r\n"
        server.keep_alive = True
        assert [client.call("GET", "/", {}).body for _ in range(2)] == [b"ok"] * 2
        assert server.connections == 1


@pytest.mark.parametrize(
    "answer", [http(200, bytes(3_000_000)), b"HTTP/1.1 200 OK\r\n\r\n" + bytes(3_000_000)], ids=len
)
def test_an_endless_answer_is_cut_off(answer):
    with raw_server() as server:
        server.answer = answer
        assert failure(server.url) == ("answer_too_large", True)


def test_half_a_refusal_is_no_refusal():
    with raw_server() as server:
        server.answer = http(422, b'{"ErrorCode": 406}')[:-5]
        assert failure(server.url) == ("connection_lost", True)


def test_a_server_that_never_reads_meets_the_deadline():
    with socket.create_server(("127.0.0.1", 0)) as deaf:
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert failure(f"http://{address}", 0.2, bytes(30_000_000)) == ("timeout", True)
        assert failure(f"https://{address}", 0.2) == ("unreachable", False)


def test_tls_is_verified(monkeypatch, tmp_path):
    authority = trustme.CA()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with raw_server(context) as server:
        server.answer, server.keep_alive = http(200, b"ok"), True
        assert failure(server.url) == ("bad_certificate", False)

        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        monkeypatch.setattr(transport, "_tls", transport._tls.__wrapped__)
        assert failure(server.url.replace("127.0.0.1", "localhost")) == ("bad_certificate", False)
        before = server.connections
        with closing(Transport(server.url, 10, 1)) as client:
            assert [client.call("POST", "/", {}, bytes(500_000)).body for _ in range(2)] == [b"ok"] * 2
        assert server.connections == before + 1


def test_nothing_leaves_once_the_deadline_has_passed():
    with raw_server() as server, closing(Transport(server.url, 10, 1)) as client:
        server.answer, server.keep_alive = http(200, b"ok"), True
        client.call("GET", "/", {})
        with pytest.raises(CallFailed) as failed:
            client.call("POST", "/", {}, b"{}", deadline=time.monotonic())
        assert not failed.value.left


def test_neither_the_url_nor_the_answer_is_logged(caplog):
    caplog.set_level(logging.DEBUG)
    with raw_server() as server, closing(Transport(server.url + "/secret", 10, 1)) as client:
        server.answer = http(200, b"ok", b"secret, and no header\r\n")
        assert client.call("POST", "", {}).ok
    assert "secret" not in caplog.text
