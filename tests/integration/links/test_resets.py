"""A password reset, when other things have gone wrong."""

import pytest

from sendledger import providers
from sendledger.web import feedback
from tests.integration.links.support import token_in


def test_after_three_hours_without_a_sender_the_reset_expires_and_the_invoice_goes(app, links):
    intent = links.reset(expires_in="30 minutes")
    app.enqueue("invoice:1", data={"n": 1})
    app.pass_time(3 * 3600)
    app.run_until_finished()
    assert (links.status(intent).state, links.status(intent).receipt_state) == ("expired", "expired")
    assert [mail.subject for mail in app.mail] == ["Note 1"]


def test_the_first_of_three_resets_says_that_there_is_a_newer_one(app, links):
    tokens = []
    for number in range(3):
        links.reset(f"reset:{number}")
        tokens.append(token_in(links.deliver()))
    outcomes = [links.redeem(token, "reset_password").outcome for token in tokens]
    assert outcomes == ["superseded", "superseded", "success"]


@pytest.mark.parametrize("kind", ["auto_reply", "soft_bounced"])
def test_a_reset_is_sent_after_an_out_of_office_reply_or_a_transient_bounce(app, links, kind):
    app.enqueue()
    event = app.provider.event(links.deliver(), kind)
    feedback.take(app.database("feedback"), providers.parse_webhook("postmark", app.environ, event.headers, event.body))
    links.reset()
    assert links.redeem(token_in(links.deliver()), "reset_password").outcome == "success"
