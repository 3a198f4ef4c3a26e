"""The drain at 100 ms a request plus 1 ms a message, with 10 requests in flight, beside a bare HTTP client."""

import os
import sys

from tests.bench import peers
from tests.bench.draining import METHOD, RATE, US, compare
from tests.bench.processes import Process
from tests.bench.report import Table
from tests.bench.standin import SLOW, StandIn

_LEFT_OUT = "Peers that send one message a request cannot pass 100 a second with 10 in flight, so they are not run."


def run(bench):
    count = bench.size(50_000)
    table = Table(f"Drain {count:,} messages at 100 ms a request plus 1 ms a message", notes=[METHOD, _LEFT_OUT])
    with StandIn(**SLOW) as provider:
        sides = compare(bench, provider, count, table, among=[peers.PG_BOSS])
        command = [sys.executable, "-m", "tests.bench.peers.bare_client", count]
        with Process(command, os.environ | provider.environ) as client:
            ceiling = count / float(client.finish())
        provider.check(count)
    table.rows.append({"Sender": "bare urllib3, no database", RATE: ceiling, "Runs": 1})
    table.at_least("Share of the bare client's rate", sides[US][RATE] / ceiling * 100, 90, "%")
    yield table
