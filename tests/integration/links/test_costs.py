"""What one link costs Postgres must not grow with the rest of the database."""

from sendledger.tokens import token_hash
from tests.integration.links.support import token_in
from tests.integration.test_plans import READ

MANY = """
select sendledger.request_email_verification('many:' || n, 'verified:' || n || '@example.com'),
  sendledger.enqueue('many:' || n, 'reminder', array['verified:' || n || '@example.com']),
  sendledger.set_topic('member:' || n, 'reminders', false)
from generate_series(1, 300) n
"""


def rows_read(app, links, connection, name):
    """By each call that an app or a link makes. The connection keeps its plans from one round to the next."""
    recipient, read = f"typed:{name}@example.com", {}

    def call(function, *values):
        before = connection.execute(READ).fetchone()[0]
        answer = links.call(function, *values, on=connection)
        read[function] = connection.execute(READ).fetchone()[0] - before
        connection.commit()
        return answer[0][0]

    intent = call("request_address_confirmation", name, recipient)
    token = token_in(links.deliver())
    assert call("find_intent", name, "confirm_address") == intent
    assert call("read_intent", intent)["state"] == "sent"
    case = call("report_missing_email", intent)
    assert call("read_support_case", case)["cause"] == "reported"
    assert call("close_support_case", case, "support")
    assert call("visit_confirmation", token_hash(token), False)["outcome"] == "success"
    assert call("redeem", token, "confirm_address") == "success"
    reminder = links.remind(name, recipients=[recipient]).receipt
    assert not call("visit_unsubscribe", reminder, False)["subscribed"]
    call("set_topic", recipient, "reminders", True)
    call("topics", recipient)
    return read


def test_calls_by_key_read_no_more_once_the_tables_have_outgrown_their_statistics(app, links):
    connection = app.connect()
    rows_read(app, links, connection, "first")
    app.sql("vacuum analyze")
    for round in range(6):  # after which Postgres may settle on one plan
        alone = rows_read(app, links, connection, f"early{round}")
    app.sql(MANY)
    app.sql("select sendledger.report_missing_email(id) from sendledger.intents")
    app.drain()
    crowded = rows_read(app, links, connection, "late")
    assert {function: rows for function, rows in crowded.items() if rows > alone[function] + 50} == {}
