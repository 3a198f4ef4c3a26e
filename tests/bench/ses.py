"""One sender on SES, which takes one message a request."""

from tests.bench.draining import MEMORY, METHOD, RATE, drain_copy
from tests.bench.report import Table, medians
from tests.bench.standin import StandIn


def run(bench):
    count = bench.size(4_000)
    backlog = bench.backlog(count)
    with StandIn("Ses", latency=0.1) as provider:
        row = medians([drain_copy(bench, provider, backlog, count) for _ in range(bench.repeat)])
    table = Table(f"Drain {count:,} messages through SES, answering in 100 ms", [row], [METHOD])
    table.at_least("Messages a second", row[RATE], 400)
    table.at_most("Peak memory", row[MEMORY], 150, " MB")
    yield table
