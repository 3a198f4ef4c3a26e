from runpy import run_path
from types import SimpleNamespace

import pytest

from sendledger import Client


@pytest.fixture
def resets(request):
    return SimpleNamespace(**run_path(request.path.with_name("resets.py")))


def test_a_link_sets_the_password_once(resets, db, mailbox):
    for email in ("Ana@example.com", "ana@example.com", "nobody@example.com"):
        resets.forgot_password(db, "oakline", email, "form-1")
    mail = mailbox.find()
    assert (mail.to, mail.sender.startswith('"Oakline Homes"')) == ("ana@example.com", True)

    assert resets.set_password(db, mail.token, "new hash") == "success"
    assert resets.set_password(db, mail.token, "another") == "already_done"
    assert db.execute("select id, password_hash from people where password_hash <> ''").fetchall() == [(1, "new hash")]


def test_links_that_do_not_arrive_reach_the_right_queue(resets, db, mailbox):
    for name in ("ana", "bo", "cy"):
        resets.forgot_password(db, "oakline", f"{name}@example.com", f"form-{name}")
    mailbox.report(mailbox.find(to="ana@example.com"), "bounced")
    resets.email_never_came(db, "oakline", "form-bo")
    resets.email_never_came(db, "oakline", "form-cy")

    support = Client(db)
    assert [(case.queue, case.cause) for case in support.support_cases()] == [
        ("elm-court-office", "bounced"),
        ("owner-relations", "reported"),
        ("oakline-helpdesk", "reported"),
    ]
    (case,) = support.support_cases(queue="elm-court-office")
    support.close_support_case(case.id, "front desk")
    assert support.support_cases(queue="elm-court-office") == []
    assert len(mailbox.all()) == 3
