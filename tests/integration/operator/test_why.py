import re
import shlex

import pytest


def test_every_kind_of_query_finds_the_same_receipt(app, support, hear):
    app.member(7, "ana@example.com")
    app.enqueue("invoice:42", recipients=["member:7"], request_id="req-1")
    app.enqueue("other", recipients=["verified:bob@example.com"])
    app.drain()
    receipt = app.receipts()[0]
    hear(next(mail for mail in app.mail if mail.to == "ana@example.com"), "delivered")

    for query in (
        "ana@example.com", " Ana Lima <ANA@Example.com>\n", "mailto:ana@example.com", "verified:ana@example.com",
        "member:7", "Member: 7", "invoice:42", "req-1", receipt.provider_message_id, receipt.id, receipt.event_id,
        str(receipt.id).upper(),
    ):  # fmt: skip
        (told,) = support.json("why", query)["receipts"]
        assert (told["id"], told["outcome"]) == (str(receipt.id), "delivered"), query
    assert [line["kind"] for line in told["timeline"]] == ["queued", "attempted", "accepted", "delivered"]


def test_address_finds_a_members_mail_that_its_bounce_stopped(app, support, hear):
    app.member(7, "ana@example.com")
    app.enqueue("first", recipients=["member:7"])
    app.drain()
    hear(app.mail[0], "bounced")
    app.enqueue("second", recipients=["member:7"])
    app.drain()

    text = support("why", "ana@example.com")

    assert re.findall(r"note to member:7: (\w+)", text) == ["BOUNCED", "SUPPRESSED"]
    assert "Never sent. The address is suppressed, because earlier mail to it bounced." in text
    assert "sendledger suppressions lift" in text
    assert support.json("why", "member:7")["suppressions"][0]["reason"] == "bounced"
    assert support.json("why", "member:7", "--limit", "1")["more"]


@pytest.mark.parametrize("trouble", ["no address", "all", "tenant", "provider"])
def test_the_command_that_it_names_gets_the_mail_sent(app, support, operator, trouble):
    tenant = "o'neil & co"
    app.member(7, None if trouble == "no address" else "ana@example.com")
    app.enqueue(recipients=["member:7"], tenant=tenant)
    if trouble != "no address":
        operator("pause", *{"all": [], "tenant": ["--tenant", tenant], "provider": ["--provider", "Postmark"]}[trouble])
    app.drain()
    assert app.mail == []
    app.sql("update public.people set email = 'ana@example.com'")

    (command,) = re.findall("`sendledger (.*)`", support("why", "member:7"))
    operator(*shlex.split(command))
    app.drain()

    assert len(app.mail) == 1


def test_lost_answer_and_silent_passes_are_explained(app, support):
    app.enqueue()
    assert "No sender is running" in support("why", "note:1")
    app.provider.next("drop")
    app.drain()
    assert "not sent again until that is settled" in support("why", "note:1")
    assert "Reconcile is not running" in support("why", "note:1")
    app.run_until_finished()
    assert "The provider was asked, and it has the message." in support("why", "note:1")


def test_redirected_mail_says_so(app, support, operator):
    app.configure(env="staging")
    operator("restamp", "--yes")
    app.enqueue()
    app.drain()
    text = support("why", "ana@example.com")
    assert "REDIRECTED" in text
    assert "the real recipient did not get it" in text


def test_shows_no_token_or_data_and_cannot_steer_a_terminal(app, support):
    app.enqueue("\x1b[2J\nforged line", data={"n": "private"})
    intent = app.value(
        "select sendledger.request_password_reset('r', 'verified:ana@example.com', url => 'https://a.example/{token}')"
    )
    app.drain()
    token = re.search(r"a\.example/(\S+)", "".join(mail.text for mail in app.mail))[1]

    text = support("why", "ana@example.com") + support("why", "ana@example.com", "--json")

    assert not re.search(f"{token}|private|\x1b|\nforged", text)
    case = app.value("select sendledger.report_missing_email(%s)", intent)
    assert support("why", case) == support("why", intent)


def test_mistyped_query_gets_one_line(app, support):
    app.enqueue(tenant="a")
    for query in ("nobody@example.com", "", " ", "%", "'; --", "0" * 32, "x" * 100_000, "\udcff", "member:"):
        support.refused("why", query)
    support.refused("why", "note:1", "--tenant", "b")


def test_support_can_only_read(app, support):
    app.enqueue(tenant="a")
    for command in (["pause"], ["retry", "note:1"], ["erase", "ana@example.com", "-y"], ["export", "ana@example.com"]):
        assert "not allowed" in support.refused(*command)


def test_status(app, support):
    app.enqueue("sent")
    app.provider.next("bad_token")
    app.drain()
    app.enqueue_many(2)
    app.enqueue("later", send_at="2999-01-01")
    app.pass_time(600)

    status = support.json("status")

    assert (status["due"], status["later"], status["in_flight"]) == (3, 1, 0)
    text = support("status")
    assert re.search(r"Oldest due +10 minutes", text)
    assert re.search(r"postmark/outbound is paused since .* refused the token", text)
    assert "No sender is running (last pass: 10 minutes ago)" in text
