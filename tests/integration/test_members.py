"""Members and groups from the app's SQL directory."""

from sendledger.directory import sql


def test_address_is_read_at_send_time_and_never_stored(app):
    app.member(7, "old@example.com", "Ana Lima")
    app.enqueue(recipients=["member:7"])
    app.sql("update people set email = 'new@example.com'")
    app.drain()
    assert [(mail.to, mail.to_name) for mail in app.mail] == [("new@example.com", "Ana Lima")]
    assert app.receipt().recipient == "member:7"
    assert "example.com" not in app.dump()


def test_unknown_member_fails_alone(app):
    app.member(1, "ana@example.com")
    app.member(2, None)
    app.enqueue(recipients=["member:1", "member:2", "member:3"])
    app.drain()
    assert [receipt.reason for receipt in app.receipts()] == [None, "no_address", "no_such_member"]


def test_unreadable_directory_waits_and_other_mail_goes(app):
    app.member(1, "ana@example.com", teams=["oncall"])
    app.sql("alter table people rename to gone")
    app.enqueue("a", recipients=["member:1"])
    app.enqueue("b", recipients=["group:oncall"])
    app.enqueue("c")
    for _ in range(12):
        app.drain()
        app.pass_time(3600)
    assert [(r.state, r.reason_code) for r in app.receipts()] == [("pending", "directory_unreadable")] * 2 + [
        ("sent", None)
    ]

    app.sql("alter table gone rename to people")
    app.drain()
    assert (app.states(), len(app.mail)) == ({"sent": 3}, 3)


def test_missing_directory_function_is_named(app):
    app.sql("drop function sendledger_members")
    app.enqueue(recipients=["member:1"])
    app.drain()
    assert "public.sendledger_members" in app.receipt().reason


def test_overlapping_groups_reach_each_member_once(app, monkeypatch):
    monkeypatch.setattr(sql, "PAGE_SIZE", 3)
    for n in range(9):
        app.member(n, f"m{n}@example.com", teams=["all", "even"] if n % 2 == 0 else ["all"])
    app.enqueue(recipients=["group:all", "group:even", "member:4"])
    app.drain()
    assert sorted(mail.to for mail in app.mail) == [f"m{n}@example.com" for n in range(9)]
    assert [receipt.recipient for receipt in app.receipts()] == [f"member:{n}" for n in range(9)]


def test_empty_group_says_so(app):
    app.enqueue(recipients=["group:nobody"])
    app.drain()
    assert (app.receipt().state, app.receipt().reason) == ("failed", "empty_group")


def test_scheduled_group_is_expanded_when_due_and_can_be_cancelled(app):
    app.enqueue("a", recipients=["group:oncall"], send_at=app.value("select now() + '1 hour'"))
    app.enqueue("b", recipients=["group:oncall"], send_at=app.value("select now() + '1 hour'"))
    app.drain()
    app.member(1, "ana@example.com", teams=["oncall"])
    assert tuple(app.sql("select * from sendledger.cancel('b')")[0]) == (1, 0)
    app.pass_time(3601)
    app.drain()
    assert [(r.recipient, r.state) for r in app.receipts()] == [("member:1", "sent"), ("group:oncall", "cancelled")]


def members_function(app, returns, body):
    app.sql("drop function sendledger_members")
    app.sql(
        f"create function sendledger_members(tenant text, ids text[]) returns table ({returns})"
        f" language sql security definer as '{body}'"
    )


def test_directory_columns_need_not_be_text(app):
    app.member(1, "ana@example.com")
    members_function(app, "id bigint, email varchar, name int, locale int", "select 1, email, 7, 1033 from people")
    app.enqueue(recipients=["member:1"])
    assert app.drain() == {"accepted": 1}


def test_id_that_the_directory_chokes_on_waits_alone(app):
    for n in range(9):
        app.member(n, f"m{n}@example.com")
    members_function(
        app, "id text, email text, name text, locale text",
        "select id, email, name, locale from people where id::int = any(ids::int[])",
    )  # fmt: skip
    app.enqueue(recipients=[f"member:{n}" for n in [*range(9), "undefined"]])
    assert app.drain() == {"accepted": 9, "unavailable": 1}


def test_locked_directory_does_not_hold_up_other_mail(app):
    app.member(1, "ana@example.com")
    app.enqueue(recipients=["member:1", "verified:bo@example.com"])
    app.sql(f"alter database {app.connection.info.dbname} set idle_in_transaction_session_timeout = '8s'")
    app.connect().execute("lock table people")
    assert app.drain() == {"accepted": 1, "unavailable": 1}
