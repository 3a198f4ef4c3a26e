"""Whether mail that is not yet due slows the claim."""

import time
from statistics import median

from sendledger.db.outbox import Offer
from tests.bench.multiply import queue_many
from tests.bench.processes import expect
from tests.bench.report import Table
from tests.bench.standin import StandIn


def run(bench):
    count = bench.size(1_000_000)
    table = Table(f"Claim time with {count:,} scheduled events", notes=["Medians, taken in turn, with the round trip."])
    with StandIn() as provider, bench.app(provider) as empty, bench.app(provider) as full:
        queue_many(full, count, options="send_at => now() + interval '1 day'")
        empty.come_to_rest()
        sides = [(app, app.courier()) for app in (empty, full)]
        for due, turns in ((0, 200), (1, 100), (500, 15)):
            pairs = [[_claim(app, courier, due, turn) for app, courier in sides] for turn in range(turns)]
            without, beside = map(median, zip(*pairs, strict=True))
            table.rows.append({"Messages due": due, "None scheduled, ms": without, f"{count:,} scheduled, ms": beside})
            table.at_most(f"{due} due, against none scheduled", beside / without, 1.5, "x")
    yield table


def _claim(app, courier, due, turn):
    app.queue(due, prefix=f"due{due}-{turn}-")
    offer = Offer(courier.providers[0].account, "email", 500, None)
    began = time.perf_counter()
    claim = courier.outbox.claim([offer], [], None)
    milliseconds = (time.perf_counter() - began) * 1000
    expect("claimed", len(claim.receipts), due)
    return milliseconds
