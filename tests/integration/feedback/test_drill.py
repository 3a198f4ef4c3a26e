"""The drill passes on a sound provider, fails on one that loses or duplicates, and leaves real mail alone."""

import json
import threading
import time

import pytest
from msgspec.structs import replace

from sendledger.db.database import Database
from sendledger.db.errors import DatabaseError
from sendledger.sending.courier import Courier
from sendledger.sending.drill import drill
from sendledger.testing import standins


def on(*names):
    return pytest.mark.parametrize("provider", names or ["Postmark", "Ses", "Resend"], indirect=True)


@pytest.fixture
def run(app):
    """Runs the drill under a login that holds the sender's and reconcile's roles."""
    app.configure(settle_gap_seconds=0.3, rate_limit=1000)
    url = app.login_url("reconcile")
    login = url.split("//")[1].split(":")[0]
    app.sql(f"grant sendledger_sender to {login}")
    with Database(url) as database:
        yield lambda **options: drill(Courier(app.environ, database), **options)
    app.sql(f"revoke sendledger_sender from {login}")


def results(report):
    return [step.result for account in report.accounts for step in account.steps]


def failure(report):
    assert not report.passed
    step = report.accounts[0].steps[-1]
    return f"{step.name}: {step.found}"


def tamper(provider, number, change):
    """Changes what the provider keeps of its `number`th message, and not what it answers."""
    keep, seen = provider.keep, []

    def tampered(request, body, records):
        seen.extend(records)
        for record in change(records[0]) if records and len(seen) == number else records:
            keep(request, body, [record])

    provider.keep = tampered


@on()
def test_it_passes_with_two_messages_to_the_discard_address(app, intake, run):
    app.provider.feed.connect(intake.take)
    report = run()
    assert report.passed and results(report) == ["passed"] * 7
    assert [record.to for record in app.provider.accepted] == [app.courier().providers[0].discard_address] * 2
    assert [record.receipt for record in app.provider.accepted] == report.accounts[0].receipts
    assert app.sql("select state, reason from sendledger.receipts") == [("sent", None)] * 2


def test_it_waits_out_a_slow_and_flickering_search(app, run):
    app.provider.search_lag, app.provider.search_flicker = 0.15, 0.4
    report = run()
    (account,) = report.accounts
    assert report.passed and len(app.provider.accepted) == 2
    assert account.steps[5].found == "Settled as sent by the search."
    assert account.lag_seconds > 0 and account.flickers > 0


@on("Resend")
def test_without_webhooks_a_replay_settles_and_the_count_is_not_claimed(app, run):
    report = run()
    assert report.passed
    assert results(report) == ["passed", "not_shown", "passed", "not_shown", "passed", "passed", "not_shown"]
    assert (app.provider.replays, len(app.provider.accepted)) == (1, 2)


@on("Resend")
def test_it_fails_when_a_replay_makes_a_copy(app, run):
    app.provider.key_lifetime = 0
    assert failure(run()).startswith("settle: Duplicated")


@on()
@pytest.mark.parametrize("number", [1, 2])
def test_it_fails_when_the_provider_duplicates(app, intake, run, number):
    app.provider.feed.connect(intake.take)
    app.configure(settle_gap_seconds=3)
    tamper(app.provider, number, lambda record: [replace(record, message_id=app.provider.new_id()), record])
    assert "Duplicated" in failure(run())


@on()
@pytest.mark.parametrize("number", [1, 2])
def test_it_fails_when_the_provider_loses_and_leaves_nothing_behind(app, intake, run, number):
    app.provider.feed.connect(intake.take)
    if intake.name == "resend":  # With no search, its silence counts only once its webhooks have worked.
        app.enqueue()
        app.drain()
        app.provider.feed.flush()
    tamper(app.provider, number, lambda record: [])
    assert failure(run(wait=0.5)).startswith("one copy" if number == 1 else "settle")
    assert app.value("select count(*) from sendledger.queue") == 0


def test_it_fails_when_the_search_is_down(app, run):
    app.provider.search_down = True
    assert "The search failed" in failure(run(wait=0.05))


def test_throttling_is_waited_out(app, run):
    app.provider.retry_after = 0.01
    app.provider.next("throttle")
    assert run().passed


@pytest.mark.parametrize("fault", ["bad_token", "error"])
def test_its_own_trouble_never_pauses_real_mail(app, run, fault):
    app.provider.always(fault)
    for _ in range(6):
        assert failure(run()).startswith("send: The message was not accepted")
    app.provider.heal()
    app.enqueue()
    assert app.drain() == {"accepted": 1}


@on("Postmark", "Resend")
def test_it_neither_sends_nor_settles_real_mail(app, run):
    app.provider.next("drop")
    app.enqueue()
    app.drain()
    app.pass_time(3600)
    app.enqueue("note:2")
    app.configure(**{"from": "Laptop <other@acme.example>"})
    before = app.sql("select * from sendledger.queue order by id"), app.sql("select * from sendledger.heartbeats")

    assert run().passed
    after = app.sql("select * from sendledger.queue order by id"), app.sql("select * from sendledger.heartbeats")
    assert after == before


def test_it_passes_beside_a_live_sender(app, run):
    stop = threading.Event()
    app.configure(batch_size=2)
    app.enqueue_many(60)
    app.drain(deadline=0)  # makes the login here, not on the thread
    sender = threading.Thread(target=app.drain, kwargs={"linger": 60, "stop": stop})
    sender.start()
    try:
        assert run().passed
    finally:
        stop.set()
        sender.join()
    app.run_until_finished()
    assert len(app.mail) == len({record.receipt for record in app.mail}) == 60
    assert len(app.provider.accepted) == 62


def test_it_respects_a_pause_a_deadline_and_the_stamp(app, run):
    assert "ran out of time" in failure(run(deadline=time.monotonic() + 1))
    app.sql("update sendledger.installation set paused = true")
    assert "Sending is paused" in failure(run())
    app.configure(env="staging")
    with pytest.raises(DatabaseError, match="stamped production"):
        run()
    assert app.provider.requests == 0


def test_its_functions_cannot_take_a_real_receipt(app):
    app.enqueue()
    database, receipt = app.database("reconcile"), app.receipt().id
    assert database.call("claim_drill", receipt, "postmark/outbound", None, 60, False) == {}
    database.call("end_drill", receipt)
    assert app.receipt().state == "pending"


def test_the_command_drills_each_provider_and_fails_loudly(app):
    with standins.Resend() as second:
        app.environ |= second.environ
        app.configure(provider="postmark,resend", settle_gap_seconds=0.3, rate_limit=1000)
        assert "The drill passed, with 3 steps not shown." in app.cli("drill").stdout
        app.provider.search_down = True
        done = app.cli("drill", "--wait", 0.3, "--json", check=False)
    assert done.returncode == 1 and "FAILED on postmark/outbound." in done.stderr
    assert [len(account["steps"]) for account in json.loads(done.stdout)["accounts"]] == [2, 7]
