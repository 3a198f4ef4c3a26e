"""One event to a large group, while the same tenant goes on queueing ordinary mail."""

import time
from statistics import median

from tests.bench import workload
from tests.bench.draining import MEMORY
from tests.bench.report import Table
from tests.bench.standin import StandIn

_EACH, _WORST = "µs a member", "Other mail, worst ms"


def run(bench):
    small, large = rows = [_send(bench, bench.size(members)) for members in (10_000, 100_000)]
    table = Table("One event to a group", rows, ["Another message is queued every 100 ms meanwhile."])
    table.at_most("Time a member, large against small", large[_EACH] / small[_EACH], 1.25, "x")
    table.at_most("Memory, large against small", large[MEMORY] / small[MEMORY], 1.25, "x")
    table.at_most("Longest wait of other mail", max(small[_WORST], large[_WORST]), 1000, " ms")
    yield table


def _send(bench, members):
    with StandIn() as provider, bench.app(provider) as app:
        app.add_members(members)
        app.come_to_rest()
        others = {}
        with app.lingering_sender() as sender:
            began = time.time()
            app.enqueue("everyone", "invoice", ["group:everyone"], workload.variables(1))
            while provider.count() <= members and time.time() < began + 600:
                name = f"other{len(others)}"
                others[name] = app.queue_one(name)
                sender.watch()
                time.sleep(0.1)
            provider.wait_for(1 + members + len(others), sender)
        seconds = max(provider.arrivals("member").values()) - began
        delays = provider.delays(others, "other")
        provider.check(1 + members + len(others))
    row = {"Members": members, "Seconds": seconds, _EACH: seconds / members * 1e6, MEMORY: sender.peak_megabytes}
    return row | {"Other mail, median ms": median(delays), _WORST: max(delays)}
