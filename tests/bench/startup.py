"""From starting the process until the provider accepts the one message that is waiting."""

from statistics import median

from tests.bench import peers
from tests.bench.draining import US
from tests.bench.report import Table
from tests.bench.standin import StandIn


def run(bench):
    starts = 3 * bench.repeat
    table = Table("Process start to first message accepted", notes=[f"Medians of {starts}, from compiled bytecode."])
    ours = bench.backlog(1)
    theirs = {peer: peer.backlog(bench, 1) for peer in peers.available(bench, table, describe=False)}
    runs = {US: []} | {peer.name: [] for peer in theirs}
    with StandIn() as provider:
        for _ in range(starts):
            with bench.app(provider, ours) as app:
                runs[US].append(_milliseconds(provider, app.sender()))
            for peer, backlog in theirs.items():
                with bench.copy(backlog) as url:
                    runs[peer.name].append(_milliseconds(provider, peer.process(url, provider.environ, "work")))
    table.rows = [{"Sender": name, "ms": median(each), "Best, ms": min(each)} for name, each in runs.items()]
    for peer in theirs:
        if not isinstance(peer, peers.NodePeer):
            table.at_most(f"Against {peer.name}", median(runs[US]) / median(runs[peer.name]), 1, "x")
    yield table


def _milliseconds(provider, worker):
    with worker:
        provider.wait_for(1, worker)
    taken = (provider.first_accepted_at() - worker.started_at) * 1000
    provider.check(1)
    return taken
