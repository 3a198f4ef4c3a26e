"""What apps and providers call: SQL, the Python client, the REST API and webhooks."""

import json
import time
from contextlib import contextmanager, nullcontext

import urllib3

from sendledger.client import Client
from tests.bench import workload
from tests.bench.processes import expect


def _client(app):
    return Client(app.connect("app", autocommit=True))


def _to_many(app, size):
    return app.enqueue("all", "invoice", [f"verified:user{n}@example.com" for n in range(size)], workload.variables(1))


@contextmanager
def _served(app, role):
    """A kept-alive connection to `sendledger serve`."""
    with app.command(role, "serve", "--port", 0, "--json") as server:
        while server.watch() and not server.output().rstrip().endswith("}"):
            time.sleep(0.02)
        with urllib3.connection_from_url(json.loads(server.output())["url"], retries=False) as http:
            yield http


def local_times(app, size, timed):
    """SQL: enqueue for a local time (events)."""
    with timed():
        app.queue(size, options="local_time => '09:00', time_zone => 'europe/lisbon'")
    expect("queued", app.unfinished(), size)


def cancel_each(app, size, timed):
    """Client: cancel by key, one a transaction (calls)."""
    app.queue(size)
    client = _client(app)
    with timed():
        for n in range(1, size + 1):
            client.cancel(f"user:{n}")
    expect("cancelled", app.count("cancelled"), size)


def cancel_many(app, size, timed):
    """Client: cancel one event (recipients)."""
    _to_many(app, size)
    client = _client(app)
    with timed():
        client.cancel("all")
    expect("cancelled", app.count("cancelled"), size)


def receipts(app, size, timed):
    """Client: read one event's receipts (recipients)."""
    event, client = _to_many(app, size), _client(app)
    with timed():
        read = client.receipts(event)
    expect("receipts", len(read), size)


def password_resets(app, size, timed):
    """Client: request a password reset, one a transaction (calls)."""
    client = _client(app)
    with timed():
        for n in range(size):
            client.request_password_reset(f"reset:{n}", f"member:{n}", url="https://acme.example/reset?token={token}")
    expect("queued", app.unfinished(), size)


def rest(app, size, timed):
    """REST: post an event, then get it (pairs of requests)."""
    with _served(app, "app") as http:
        for n in range(-1, size):
            event = {"template": "invoice", "recipients": [f"member:{n}"], "data": workload.variables(n)}
            with _unless_first(n, timed):
                created = http.request("POST", "/v1/events", json=event, headers={"Idempotency-Key": f"user:{n}"})
                expect("status", created.status, 202)
                expect("status", http.request("GET", created.headers["location"]).status, 200)
    expect("queued", app.unfinished(), size + 1)


def _webhooks(app, size, timed, kind):
    app.queue(size + 1)
    app.run("sender", "drain")
    events = app.provider.events(kind)
    app.provider.check(size + 1)
    with _served(app, "feedback") as http:
        for n, event in enumerate(events, -1):
            with _unless_first(n, timed):
                answer = http.request("POST", "/webhooks/postmark", body=event.body, headers=event.headers)
            expect("status", answer.status, 200)
    expect(kind, app.value("select count(*) from sendledger.receipts where delivery = %s", kind), size + 1)


def _unless_first(n, timed):
    """The first request loads the handler and connects to the database."""
    return nullcontext() if n < 0 else timed()


def deliveries(app, size, timed):
    """Webhook: a delivery (requests)."""
    _webhooks(app, size, timed, "delivered")


def bounces(app, size, timed):
    """Webhook: a hard bounce (requests)."""
    _webhooks(app, size, timed, "bounced")


SIZES = {
    local_times: 1_000,
    cancel_each: 200,
    cancel_many: 1_000,
    receipts: 1_000,
    password_resets: 200,
    rest: 100,
    deliveries: 100,
    bounces: 100,
}
