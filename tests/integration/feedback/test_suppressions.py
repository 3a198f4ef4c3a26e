"""The suppressions commands."""

import json


def test_a_bounce_is_listed_lifted_and_followed_to_the_mail_it_let_through(app, intake):
    app.configure(database_url=app.login_url("operator"), author="kim")
    app.enqueue()
    app.drain()
    intake.hear(app.mail[0], "bounced")
    app.enqueue("note:2")
    app.drain()
    bounced, stopped = app.receipts()
    assert f"verified:ana@example.com  receipt {bounced.id}  in force" in app.cli("suppressions", "list").stdout

    assert "lift it there too" in app.cli("suppressions", "lift", stopped.id, "--policy", "mailbox restored").stdout
    assert app.drain() == {}
    app.enqueue("note:3")
    app.drain()

    (row,) = app.cli_json("suppressions", "list", "Ana <ANA@example.com> ")
    assert (row["lifted_by"], row["lift_policy"]) == ("kim", "mailbox restored")
    assert row["let_through"] == app.mail[1].receipt
    assert app.value("select author from sendledger.ledger where kind = 'suppression_lifted'") == "kim"
    operator = app.database("operator")
    assert operator.rows(dict, "list_suppressions") == []
    assert operator.rows(dict, "list_suppressions", p_lifted=True) == [row]
    assert operator.rows(dict, "list_suppressions", row["fingerprint"]) == [row]


def test_adding_stops_mail_and_stores_no_address(app):
    assert app.cli_json("suppressions", "add", "Ana@example.com", "ana@example.com") == {"added": 1, "already": 0}
    assert "ana@" not in app.dump().lower()
    app.enqueue()
    app.drain()
    assert (app.receipt().reason, app.mail) == ("suppressed_manual", [])


def test_mistakes_are_named_and_change_nothing(app):
    app.database("operator").call("add_suppressions", ["ana@example.com"], "manual", "kim", False)
    for arguments, words in [
        (["add", "bo@example.com", "cy"], "Address 2 is not an email address"),
        (["lift", "bo@example.com", "--policy", "asked"], "not suppressed here"),
        (["lift", "ana@example.com", "--policy", "ana@example.com asked"], "no address in it"),
    ]:
        done = app.cli("suppressions", *arguments, check=False)
        assert done.returncode == 1 and words in done.stderr
    assert app.sql("select lifted_at from sendledger.suppressions") == [(None,)]


def test_an_import_keeps_good_rows_names_bad_ones_and_undoes_no_lift(app):
    operator = app.database("operator")
    operator.call("add_suppressions", ["lifted@example.com", "known@example.com"], "bounced", "kim", False)
    operator.call("lift_suppression", "lifted@example.com", "mailbox restored", "kim")
    rows = [f"user{number}@example.com,HardBounce" for number in range(10_001)]
    rows[1:1] = ["lifted@example.com,HardBounce", "known@example.com,SpamComplaint", "a@@b,HardBounce"]
    (app.folder / "bounces.csv").write_text("\n".join(["Email,Type", *rows, "away@example.com,AutoResponder"]))

    assert "Line 5:" in app.cli("suppressions", "import", "bounces.csv", "--dry-run", check=False).stdout
    assert app.value("select count(*) from sendledger.suppressions") == 2

    done = app.cli("suppressions", "import", "bounces.csv", "--json", check=False)
    facts = json.loads(done.stdout)
    assert done.returncode == 1
    assert (facts["added"], facts["already"], facts["lifted"], facts["left_out"]) == (10_001, 1, 1, {"temporary": 1})
    assert [problem["place"] for problem in facts["problems"]] == ["Line 5"]
    in_force = "select reason, count(*) from sendledger.suppressions where lifted_at is null group by 1"
    assert app.sql(in_force) == [("bounced", 10_002)]
