"""How long an urgent message, and another tenant's, wait behind one tenant's bulk mail."""

import time

from tests.bench.multiply import queue_many
from tests.bench.processes import Failed
from tests.bench.report import Table
from tests.bench.standin import SLOW, StandIn

_TRIES = 10
_CASES = (
    ("answers at once", {}, {}),
    ("100 ms plus 1 ms a message", SLOW, {}),
    ("the same, limited to 100 a second", SLOW, {"rate_limit": 100}),
)


def run(bench):
    count = bench.size(100_000)
    note = f"The worst of up to {_TRIES} of each, queued during the drain. The other tenant's mail is bulk too."
    table = Table(f"Behind {count:,} bulk messages of one tenant", notes=[note])
    with bench.app() as source:
        queue_many(source, count, "digest", "tenant => 'big'")
        source.connection.close()  # a database in use cannot be copied
        for case, speed, settings in _CASES:
            with StandIn(**speed) as provider, bench.app(provider, source.url) as app:
                app.configure(**settings)
                row = _overtake(app, provider, count)
            table.rows.append({"Provider": case, **row})
            table.at_most(f"{case}: longest wait", max(row["Urgent, ms"], row["Other tenant, ms"]), 1000, " ms")
    yield table


def _overtake(app, provider, count):
    urgent, other = {}, {}
    with app.sender("--linger", 86_400) as sender:
        provider.wait_for(1, sender)
        for n in range(_TRIES):
            urgent[f"urgent{n}"] = app.queue_one(f"urgent{n}", "alert", tenant="big")
            other[f"other{n}"] = app.queue_one(f"other{n}", "digest", tenant="small")
            time.sleep(0.23)
            if provider.count() >= count:
                break
        until = time.monotonic() + 60
        while len(provider.arrivals("urgent") | provider.arrivals("other")) < len(urgent) + len(other):
            if not sender.watch() or time.monotonic() > until:
                raise Failed("the mail is still behind the backlog after a minute")
            time.sleep(0.2)
        sender.stop()
    row = {
        "Urgent, ms": max(provider.delays(urgent, "urgent")),
        "Other tenant, ms": max(provider.delays(other, "other")),
    }
    provider.check(app.count("sent"))
    return row | {"Bulk still waiting": app.unfinished()}
