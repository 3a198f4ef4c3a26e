"""Kinds of mail that cost the sender more than the plain kind."""

import base64
import json

from tests.bench import workload
from tests.bench.processes import expect

_HTML = (
    "<html><body><h1>Invoice {{number}}</h1><p>Hello {{name}},</p>"
    + '<p style="margin:0 0 16px;font:16px/24px sans-serif;color:#333">We charge the card on file in three days.</p>'
    * 80
    + "<table>{{#lines}}<tr><td>{{item}}</td><td>{{price}}</td></tr>{{/lines}}</table>"
    + '<a href="{{url}}">Pay</a></body></html>'
)


def _drain(app, timed, expected):
    with timed():
        app.run("sender", "drain")
    expect("unfinished", app.unfinished(), 0)
    app.provider.check(expected)


def _queue_html(app, messages, lines):
    app.template("rich", workload.SUBJECT, workload.TEXT, workload.SETTINGS, html=_HTML)
    data = workload.variables(1) | {"lines": [{"item": f"Nuts & bolts <{n}>", "price": n} for n in range(lines)]}
    app.sql(
        "select count(sendledger.enqueue(n::text, 'rich', array['verified:user' || n || '@example.com'], %s::jsonb))"
        " from generate_series(1, %s) n",
        json.dumps(data), messages,
    )  # fmt: skip


def plain(app, size, timed):
    """Send plain mail, for comparison (messages)."""
    app.queue(size)
    _drain(app, timed, size)


def members(app, size, timed):
    """Send to members of the SQL directory (messages)."""
    app.add_members(size)
    app.queue(size, recipient="'member:' || n")
    _drain(app, timed, size)


def tenants(app, size, timed):
    """Send to a member in each of many tenants (tenants)."""
    app.add_members(size)
    app.queue(size, recipient="'member:' || n", options="tenant => 'tenant' || n")
    _drain(app, timed, size)


def html(app, size, timed):
    """Send 10 KB of HTML with a five-row table (messages)."""
    _queue_html(app, size, lines=5)
    _drain(app, timed, size)


def long_tables(app, size, timed):
    """Send 200 HTML messages with a long table (rows in each)."""
    _queue_html(app, 200, lines=size)
    _drain(app, timed, 200)


def inline_attachments(app, size, timed):
    """Send a 10 KB inline attachment (messages)."""
    attached = [{"filename": "invoice.pdf", "content": base64.b64encode(bytes(10_000)).decode()}]
    app.queue(size, options=f"attachments => '{json.dumps(attached)}'")
    _drain(app, timed, size)


def follow_ups(app, size, timed):
    """Send a message and its follow-up, queued together (pairs)."""
    app.template("paid", "Invoice {{number}} is paid", workload.TEXT)
    app.queue(size)
    app.queue(size, "paid", options="follows => 'invoice'")
    _drain(app, timed, 2 * size)


def flap_control(app, size, timed):
    """Send the newest of three events under flap control (collapse keys)."""
    for flap in range(3):
        recipient = "'verified:user' || n || '@example.com'"
        app.queue(size, prefix=f"flap{flap}", recipient=recipient, options="collapse_key => 'monitor:' || n")
    _drain(app, timed, size)


def one_flapping_key(app, size, timed):
    """Send the newest of many events with one collapse key (events)."""
    app.queue(size, recipient="'verified:ana@example.com'", options="collapse_key => 'monitor:1'")
    _drain(app, timed, 1)


SIZES = {
    plain: 2_000,
    members: 2_000,
    tenants: 500,
    html: 1_000,
    long_tables: 200,
    inline_attachments: 100,
    follow_ups: 500,
    flap_control: 300,
    one_flapping_key: 300,
}
