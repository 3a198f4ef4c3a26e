import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from sendledger.directory import Member, Page, build
from sendledger.directory.http import MAX_ANSWER_BYTES
from sendledger.errors import SettingsError, Unavailable


def directory_at(url, **more):
    given = {"DIRECTORY": "http", "DIRECTORY_URL": url, "DIRECTORY_TOKEN": "s3cret", **more}
    return build({f"SENDLEDGER_{name}": value for name, value in given.items()}, database=None)


def everyone(request, question):
    request.reply({"members": [{"id": id, "email": f"{id}@example.com"} for id in question["ids"]]})


def why_unreadable(read, *arguments):
    with pytest.raises(Unavailable) as raised:
        read(*arguments)
    assert raised.value.reason == "directory_unreadable"
    return raised.value.detail


def test_members_are_read_with_the_token_and_those_left_out_do_not_exist(endpoint):
    members = [
        {"id": 7, "email": "ana@example.com", "name": "Ana Sá", "locale": "pt-BR", "plan": "ignored"},
        {"id": "8", "email": None, "name": None},
        {"id": "not asked for", "email": "bo@example.com"},
    ]
    endpoint.answer = lambda request, _: request.reply({"members": members})

    found = directory_at(endpoint.url + "/directory/?v=1").members("acme", ["7", "8", "9", "7"])

    assert found == {"7": Member("ana@example.com", "Ana Sá", "pt-BR"), "8": Member(None)}
    [asked] = endpoint.asked
    assert asked.path == "/directory/members?v=1"
    assert asked.json == {"tenant": "acme", "ids": ["7", "8", "9"]}
    assert asked.headers["Authorization"] == "Bearer s3cret"
    assert asked.headers["Content-Type"] == "application/json"


def test_many_members_are_read_in_batches_over_one_connection(endpoint):
    endpoint.answer = everyone
    assert len(directory_at(endpoint.url).members("", [str(n) for n in range(1200)])) == 1200
    assert [len(asked.json["ids"]) for asked in endpoint.asked] == [500, 500, 200]
    assert len({asked.port for asked in endpoint.asked}) == 1


def test_threads_each_get_their_own_answer(endpoint):
    endpoint.answer = everyone
    directory = directory_at(endpoint.url)
    with ThreadPoolExecutor(4) as threads:
        answers = list(threads.map(lambda n: directory.members_to_verify("", [str(n)]), range(40)))
    assert answers == [{str(n): Member(f"{n}@example.com")} for n in range(40)]


def test_a_group_is_read_page_by_page(endpoint):
    pages = {None: {"members": [1, "2"], "resume": "after-2"}, "after-2": {"members": ["3"], "resume": None}}
    endpoint.answer = lambda request, question: request.reply(pages[question["resume"]])
    directory = directory_at(endpoint.url)

    assert directory.group("acme", "oncall", None) == Page(["1", "2"], "after-2")
    assert directory.group("acme", "oncall", "after-2") == Page(["3"], None)
    assert endpoint.asked[0].json == {"tenant": "acme", "name": "oncall", "resume": None}


@pytest.mark.parametrize("status", [204, 302, 307, 401, 404, 429, 500])
def test_any_status_but_200_is_unreadable_and_no_redirect_is_followed(endpoint, status):
    endpoint.answer = lambda request, _: request.reply(b"", status, Location=endpoint.url + "/elsewhere")
    directory = directory_at(endpoint.url)
    assert why_unreadable(directory.members, "", ["7"]) == f"http_{status}"
    assert why_unreadable(directory.group, "", "oncall", None) == f"http_{status}"
    assert len(endpoint.asked) == 2


BAD_MEMBERS = {
    "empty": (b"", "malformed_answer"),
    "a login page": (b"<html>Sign in</html>", "malformed_answer"),
    "no members": ({}, "malformed_answer"),
    "null members": ({"members": None}, "malformed_answer"),
    "misspelt email": ({"members": [{"id": "7", "mail": "ana@example.com"}]}, "malformed_answer"),
    "not UTF-8": (b'{"members": [{"id": "7", "email": "\xe9@example.com"}]}', "malformed_answer"),
    "too deep": (b'{"x": ' + b"[" * 100_000, "malformed_answer"),
    "too large": (b'{"members": []}' + b" " * MAX_ANSWER_BYTES, "answer_too_large"),
    "two addresses": (
        {"members": [{"id": 7, "email": "a@example.com"}, {"id": 7, "email": None}]},
        "conflicting_members",
    ),
}


@pytest.mark.parametrize(("body", "code"), BAD_MEMBERS.values(), ids=BAD_MEMBERS)
def test_a_bad_answer_is_unreadable_and_the_next_good_one_is_read(endpoint, body, code):
    directory = directory_at(endpoint.url)
    endpoint.answer = lambda request, _: request.reply(body)
    assert why_unreadable(directory.members, "", ["7"]) == code
    endpoint.answer = everyone
    assert directory.members("", ["7"]) == {"7": Member("7@example.com")}


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({"members": ["1"], "next": "b"}, "malformed_answer"),
        ({"members": ["1\0"], "resume": None}, "malformed_answer"),
        ({"members": ["1"], "resume": ""}, "malformed_answer"),
        ({"members": ["1"], "resume": "a"}, "page_repeats"),
    ],
)
def test_a_bad_page_neither_ends_the_group_nor_loops(endpoint, body, code):
    endpoint.answer = lambda request, _: request.reply(body)
    assert why_unreadable(directory_at(endpoint.url).group, "", "oncall", "a") == code


def test_a_silent_or_trickling_endpoint_times_out(endpoint):
    def trickle(request, _):
        request.reply(b"", **{"Content-Length": 100_000})
        while not endpoint.finished.wait(0.01):
            request.wfile.write(b" ")

    directory = directory_at(endpoint.url, DIRECTORY_TIMEOUT_SECONDS="0.1")
    for answer in (lambda *_: endpoint.finished.wait(), trickle):
        endpoint.answer = answer
        assert why_unreadable(directory.members, "", ["7"]) == "timeout"


def test_a_dropped_or_refused_connection_is_unreadable(endpoint):
    endpoint.answer = lambda request, _: request.connection.shutdown(socket.SHUT_RDWR)
    assert why_unreadable(directory_at(endpoint.url).members, "", ["7"]) == "connection_lost"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        directory = directory_at(f"http://127.0.0.1:{closed.getsockname()[1]}", DIRECTORY_TIMEOUT_SECONDS="1")
        assert why_unreadable(directory.members, "", ["7"]) == "no_connection"


def test_the_token_goes_only_to_a_trusted_certificate(endpoint, monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    endpoint.get_request = lambda: (context.wrap_socket(endpoint.socket.accept()[0], server_side=True), ("", 0))
    endpoint.answer = everyone
    url = endpoint.url.replace("http:", "https:")

    assert why_unreadable(directory_at(url).members, "", ["7"]) == "tls"
    assert endpoint.asked == []

    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    assert directory_at(url).members("", ["7"]) == {"7": Member("7@example.com")}


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        ({"DIRECTORY_URL": "http://app.invalid"}, "DIRECTORY_URL must be an https"),
        ({"DIRECTORY_TOKEN": ""}, "Set SENDLEDGER_DIRECTORY_TOKEN"),
        ({"DIRECTORY_TOKEN": "two\nlines"}, "one line"),
        ({"DIRECTORY": "ldap"}, "one of cognito, http, sql"),
    ],
)
def test_wrong_settings_are_named(wrong, message):
    with pytest.raises(SettingsError, match=message):
        directory_at("https://app.invalid", **wrong)
