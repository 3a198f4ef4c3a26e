"""The headline: 10,000 templated 1 KB messages, one event each, to a provider that answers at once."""

from tests.bench import peers
from tests.bench.draining import MEMORY, METHOD, RATE, US, WHOLE, compare
from tests.bench.report import Table
from tests.bench.standin import StandIn

_OURS = (
    "sendledger: `sendledger drain` with default settings. It renders each message, signs its unsubscribe link, "
    "checks suppressions and opt-outs, commits the attempt before the call and keeps a receipt and a ledger."
)


def run(bench, messages=10_000, once=()):
    count = bench.size(messages)
    table = Table(f"Drain {count:,} messages of 1 KB", notes=[METHOD, _OURS])
    with StandIn() as provider:
        sides = compare(bench, provider, count, table, once=once)
    for peer, times in ((peers.PGQUEUER, 2), (peers.POST_OFFICE, 10), (peers.PG_BOSS, 1)):
        if peer.name in sides:
            table.at_least(f"Rate against {peer.name}", sides[US][RATE] / sides[peer.name][RATE], times, "x")
            table.at_least("The same with start-up", sides[peer.name][WHOLE] / sides[US][WHOLE], times, "x")
    table.at_least("Messages a second", sides[US][RATE], 4_000)
    table.at_most("Peak memory", sides[US][MEMORY], 100, " MB")
    yield table
