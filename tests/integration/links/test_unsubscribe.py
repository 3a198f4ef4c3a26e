"""One-click unsubscribe, its pages, and the app's own view of topics."""

from base64 import b64encode

import psycopg
import pytest
import urllib3
from hypothesis import given, settings
from hypothesis import strategies as st

from sendledger.tokens import Secrets
from sendledger.web import links as link_pages
from sendledger.web import pages
from sendledger.web.http import Request, answer_event
from tests.integration.links.support import FORM, ONE_CLICK, link_in, token_in

MULTIPART = urllib3.encode_multipart_formdata({"List-Unsubscribe": "One-Click"})


def opt_outs(app):
    return app.value("select count(*) from sendledger.opt_outs")


def fetch(app, path, method="GET", body=b"", headers=None):
    """Through a function started with the settings as they are now."""
    return link_pages.build(app.environ, app.database("links"))(Request(method, path, {}, headers or {}, body))


def test_one_click_in_each_encoding_twice_makes_one_opt_out(app, links):
    mail = links.remind()
    url = link_in(mail)
    assert mail.headers["List-Unsubscribe"] == f"<{url}>"
    assert mail.headers["List-Unsubscribe-Post"] == ONE_CLICK
    handler = link_pages.build(app.environ, app.database("links"))

    def over_http(body, content_type):
        response = links.post(url, body, content_type)
        return response.status, response.headers

    def as_lambda_event(body, content_type):
        event = {
            "requestContext": {"http": {"method": "POST"}},
            "rawPath": url.removeprefix(links.url),
            "headers": {"Content-Type": content_type},
            "body": b64encode(body).decode(),
            "isBase64Encoded": True,
        }
        response = answer_event(handler, event)
        return response["statusCode"], response["headers"]

    posts = [
        (ONE_CLICK.encode(), FORM),
        (b"List%2DUnsubscribe=One%2DClick\r\n", f"{FORM}; charset=UTF-8"),
        MULTIPART,
        (MULTIPART[0], MULTIPART[1].replace("multipart/form-data", "Multipart/Form-Data")),
    ]
    for post in (over_http, as_lambda_event):
        for body, content_type in posts:
            for _ in range(2):
                status, headers = post(body, content_type)
                assert (status, opt_outs(app)) == (200, 1)
                assert "location" not in headers and "set-cookie" not in headers
            links.post(url, "undo=yes")
    assert app.ledger(app.receipt())[3:] == ["unsubscribed", "resubscribed"] * 8


def test_fetching_and_bad_posts_change_nothing(app, links):
    url = link_in(links.remind())
    answers = [
        (links.get(url, "HEAD"), 200),
        (links.get(f"{url}?{ONE_CLICK}"), 200),
        (links.post(f"{url}?{ONE_CLICK}", ""), 400),
        (links.post(url, "List-Unsubscribe=No"), 400),
        (links.post(url, b"\xff\xfe\x00"), 400),
        (links.post(url, MULTIPART[0], "multipart/form-data"), 400),
        (links.post(url, MULTIPART[0][:60], MULTIPART[1]), 400),
        (links.post(url, f"{ONE_CLICK}&padding={'x' * 20_000}"), 413),
        (links.get(url, "DELETE"), 405),
    ]
    assert [response.status for response, _ in answers] == [status for _, status in answers]
    assert opt_outs(app) == 0
    for response, _ in answers:
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
        assert (response.headers["cache-control"], response.headers["referrer-policy"]) == ("no-store", "no-referrer")


def test_wrong_links_all_look_alike(app, links):
    token = token_in(links.remind())
    app.enqueue()
    ours = Secrets("", app.environ["SENDLEDGER_UNSUBSCRIBE_SECRET"])
    wrong = [
        token[:-1],
        token[::-1],
        f"{token}/more",
        "",
        "%00%ff",
        Secrets("", "another-secret-altogether").unsubscribe_token(app.mail[0].receipt),
        ours.unsubscribe_token("0" * 32),
        ours.unsubscribe_token(str(app.receipts()[1].id)),  # mail without a topic
    ]
    urls = [f"{links.url}/unsubscribe/{each}" for each in wrong] + [f"{links.url}/confirm/{token}"]
    answers = {(each.status, each.data) for url in urls for each in (links.get(url), links.post(url, ONE_CLICK))}
    assert [status for status, _ in answers] == [404]
    assert opt_outs(app) == 0


def test_no_request_is_a_server_error(app, links):
    path = link_in(links.remind()).removeprefix(links.url)
    pieces = [b"--b\r\n", b"--b--", b"\r\n", b"Content-Disposition: form-data", b'; name="a"', b'; filename="f"']
    pieces += [b"Content-Transfer-Encoding: base64", b"Content-Transfer-Encoding: quoted-printable", b"%ff", b"a=b"]
    part = b'--b\r\nContent-Disposition: form-data; name="a"'

    @settings(max_examples=300)
    @given(
        st.sampled_from([path, "/confirm/" + "A" * 43]) | st.text().map("/unsubscribe/".__add__),
        st.tuples(st.sampled_from([b"", part]), st.lists(st.sampled_from(pieces) | st.binary(max_size=4))),
        st.sampled_from([FORM, "multipart/form-data; boundary=b"]) | st.text().map("multipart/form-data;".__add__),
    )
    def check(path, body, content_type):
        headers = {"content-type": content_type, "accept-language": content_type[20:]}
        assert fetch(app, path, "POST", body[0] + b"".join(body[1]), headers).status in (400, 404)

    check()


def test_opt_out_covers_one_person_tenant_and_topic(app, links):
    app.template("digest", toml='topic = "digest"')
    links.post(link_in(links.remind(tenant="a")), ONE_CLICK)
    app.enqueue("stopped", "reminder", ["verified:Ana <ANA@example.com>"], tenant="a")
    app.enqueue("other tenant", "reminder", tenant="b")
    app.enqueue("other person", "reminder", ["verified:bo@example.com"], tenant="a")
    app.enqueue("other topic", "digest", tenant="a")
    app.enqueue("no topic", "note", tenant="a")
    links.reset(tenant="a")
    app.drain()
    assert [(r.key, r.state, r.reason) for r in app.receipts() if r.state != "sent"] == [
        ("stopped", "suppressed", "unsubscribed")
    ]


def test_old_link_works_while_its_secret_is_listed_and_after_erasure(app, links):
    path = link_in(links.remind()).removeprefix(links.url)
    old = app.environ["SENDLEDGER_UNSUBSCRIBE_SECRET"]
    app.configure(unsubscribe_secret="the-new-unsubscribe-secret")
    assert fetch(app, path).status == 404

    app.configure(unsubscribe_secret=f"the-new-unsubscribe-secret,{old}")
    links.call("erase", "verified:ana@example.com")
    assert app.receipt().recipient is None
    assert fetch(app, path, "POST", ONE_CLICK.encode()).status == 200
    assert not links.call("topics", "verified:ana@example.com")[0].subscribed


def test_page_follows_the_locale_that_the_message_used(app, links):
    translation = app.folder / "templates" / "reminder" / "pt"
    translation.mkdir()
    (translation / "template.toml").write_text('topic_label = "Lembretes"')
    app.push()
    app.member(7, "ana@example.com", locale="pt_BR")
    page = links.get(link_in(links.remind(recipients=["member:7"])), **{"accept-language": "de"}).data.decode()
    assert '<html lang="pt">' in page and "Lembretes" in page and "Cancelar inscrição" in page
    assert links.call("topics", "member:7", locale="pt_BR")[0].label == "Lembretes"

    url = link_in(links.remind("finnish", locale="fi"))
    assert '<html lang="en">' in (page := links.get(url).data.decode()) and "Trial reminders" in page
    assert '<html lang="de">' in links.get(url, **{"accept-language": "de-AT,de;q=0.9"}).data.decode()


def test_every_language_has_every_word():
    shapes = [{name: set(parts) for name, parts in words.items()} for words in pages.WORDS.values()]
    assert all(shape == shapes[0] for shape in shapes)


def test_app_name_comes_from_the_nearest_source(app, links):
    def name(key):
        body = fetch(app, link_in(links.remind(key)).removeprefix(links.url)).body
        return body.partition('<header dir="auto">')[2].partition("</header>")[0]

    assert name("from") == "Acme"
    app.configure(app_name="Setting")
    assert name("setting") == "Setting"
    app.template("reminder", toml='topic = "reminders"\n[brand]\nname = "Template"')
    assert name("template") == "Template"
    links.call("set_brand", "", variables={"name": "O'Neil & Co"})
    assert name("tenant") == "O&#x27;Neil &amp; Co"


def test_app_reads_and_sets_topics(app, links):
    app.template("digest", toml='topic = "digest"')
    app.member(7, "ana@example.com")
    links.call("set_topic", "member:7", "reminders", False)
    assert links.call("topics", "member:7") == [("digest", "digest", True), ("reminders", "Trial reminders", False)]
    assert all(row.subscribed for row in links.call("topics", "member:7", "another tenant"))
    app.enqueue("a", "reminder", ["member:7"])
    app.drain()
    assert app.receipt().reason == "unsubscribed"

    links.call("set_topic", "member:7", "reminders", True)
    assert links.remind(recipients=["member:7"]).to == "ana@example.com"
    for arguments, message in [
        (("member:7", "remindres", False), "no template has the topic"),
        (("ana@example.com", "reminders", False), "must be one person"),
        (("member:7", "reminders", None), "must not be null"),
    ]:
        with pytest.raises(psycopg.Error, match=message):
            links.call("set_topic", *arguments)
