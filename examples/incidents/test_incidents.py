from datetime import timedelta

DOWN, UP = "Checkout is down", "Checkout is up again"


def flip(db):
    db.execute("update monitors set is_up = not is_up")


def subjects(mailbox, to):
    return [mail.subject for mail in mailbox.all(to=to)]


def test_the_team_hears_of_an_incident_and_of_its_end(db, mailbox):
    flip(db)
    assert {mail.to for mail in mailbox.all()} == {"ana@example.com", "bo@example.com"}

    db.execute("update engineers set team = 'payments' where name = 'Cy'")
    mailbox.skip_ahead(timedelta(minutes=20))
    flip(db)
    assert subjects(mailbox, "ana@example.com") == [DOWN, UP]
    assert subjects(mailbox, "cy@example.com") == []  # never told that it was down


def test_a_change_that_is_rolled_back_alerts_nobody(db, mailbox):
    with db.transaction(force_rollback=True):
        flip(db)
    assert mailbox.all() == []


def test_a_flapping_monitor_sends_few_messages_and_the_last_is_true(db, mailbox):
    for _ in range(20):
        flip(db)
        mailbox.send()
        mailbox.skip_ahead(timedelta(seconds=30))
    mailbox.skip_ahead(timedelta(minutes=5))

    heard = subjects(mailbox, "ana@example.com")
    assert len(heard) <= 4
    assert (heard[0], heard[-1]) == (DOWN, UP)
