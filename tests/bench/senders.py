"""How the rate grows from one sender to eight, at 100 ms a request plus 1 ms a message."""

from tests.bench.draining import MEMORY, RATE, time_drain
from tests.bench.multiply import queue_many
from tests.bench.report import Table
from tests.bench.standin import SLOW, StandIn

_NOTE = "One run each. The senders share this machine's cores with Postgres and the stand-in."


def run(bench):
    # With two requests each, the cores last long enough to show whether senders get in one another's way.
    for concurrency, each in ((10, 20_000), (2, 10_000)):
        table = Table(f"Senders with {concurrency} requests in flight each", notes=[_NOTE])
        with StandIn(**SLOW) as provider:
            for senders in (1, 2, 4, 8):
                count = bench.size(each) * senders
                with bench.app(provider) as app:
                    app.configure(concurrency=concurrency)
                    queue_many(app, count)
                    row = time_drain(bench, provider, app.url, [app.sender() for _ in range(senders)], count)
                growth = row[RATE] / (table.rows[0] if table.rows else row)[RATE]
                costs = {column: value for column, value in row.items() if "CPU" in column or column == MEMORY}
                table.rows.append({"Senders": senders, RATE: row[RATE], "Times one sender": growth, **costs})
        yield table
