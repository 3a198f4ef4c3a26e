"""The one way in which a drain is timed, whoever does the draining."""

import time
from contextlib import ExitStack

import psycopg

from tests.bench import peers
from tests.bench.processes import Failed
from tests.bench.report import medians
from tests.bench.rig import BenchApp

US = "sendledger"
RATE, MEMORY, FIRST = "Messages a second", "Peak MB", "Start to first accepted, ms"
WHOLE = "Seconds with start-up"
METHOD = (
    "The clock runs from the worker's first connection to Postgres until the provider holds every message and the "
    "database shows none unfinished. CPU is per message and includes start-up."
)
_FIRST_CONNECTION = """
select extract(epoch from min(backend_start))::float8 from pg_stat_activity
where datname = current_database() and backend_type = 'client backend' and backend_start > to_timestamp(%s)
"""


def time_drain(bench, provider, url, workers, count, unfinished=BenchApp.UNFINISHED, inspect=None):
    """Starts the workers, and gives one row of figures once they have sent `count` messages, none of them twice.

    `unfinished` selects the work that is left. `inspect()` may add columns before the provider's record is cleared.
    """
    with psycopg.connect(url, autocommit=True) as database, ExitStack() as running:
        database.execute("checkpoint")
        postgres_cpu, provider_cpu = bench.postgres_cpu_seconds(), provider.cpu_seconds()
        for worker in workers:
            running.enter_context(worker)
        started_at = workers[0].started_at
        began = _poll(workers, lambda: database.execute(_FIRST_CONNECTION, [started_at]).fetchone()[0])
        provider.wait_for(count, *workers)
        done = f"select case when not exists ({unfinished}) then extract(epoch from now())::float8 end"
        ended = _poll(workers, lambda: database.execute(done).fetchone()[0])
        for worker in workers:
            worker.watch()
        row = {
            RATE: count / (ended - began),
            WHOLE: ended - started_at,
            FIRST: (provider.first_accepted_at() - started_at) * 1000,
            MEMORY: max(worker.peak_megabytes for worker in workers),
            "Worker CPU, µs": sum(worker.cpu_seconds for worker in workers) / count * 1e6,
            "Postgres CPU, µs": (bench.postgres_cpu_seconds() - postgres_cpu) / count * 1e6,
            "Stand-in CPU, µs": (provider.cpu_seconds() - provider_cpu) / count * 1e6,
        }
    row |= inspect() if inspect else {}
    provider.check(count)
    return row


def _poll(workers, question, patience=60):
    until = time.monotonic() + patience
    while True:
        running = [worker.watch() for worker in workers]
        if answer := question():
            return answer
        if not any(running) or time.monotonic() > until:
            raise Failed(f"the worker left its work unfinished: {workers[0].output()[-2000:]}")
        time.sleep(0.005)


def drain_copy(bench, provider, backlog, count):
    with bench.app(provider, backlog) as app:
        return time_drain(bench, provider, app.url, [app.sender()], count)


def compare(bench, provider, count, table, among=peers.ALL, once=()):
    """Drains the same mail with each side in turn, `repeat` times over. Adds the medians to the table and gives them.

    The peers in `once` are too slow to repeat.
    """
    ours = bench.backlog(count)
    theirs = {peer: peer.backlog(bench, count) for peer in peers.available(bench, table, among)}
    runs = {US: []} | {peer.name: [] for peer in theirs}
    for turn in range(bench.repeat):
        runs[US].append(drain_copy(bench, provider, ours, count))
        for peer, backlog in theirs.items():
            if turn == 0 or peer not in once:
                with bench.copy(backlog) as url:
                    worker = peer.process(url, provider.environ, "work")
                    runs[peer.name].append(time_drain(bench, provider, url, [worker], count, peer.unfinished))
    sides = {name: medians(rows) for name, rows in runs.items()}
    for name, row in sides.items():
        rates = [run[RATE] for run in runs[name]]
        table.rows.append({"Sender": name, **row, "Runs": len(rates), "Range": f"{min(rates):,.0f}–{max(rates):,.0f}"})
    return sides
