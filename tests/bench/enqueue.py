"""What one `enqueue` adds to the app's transaction, and whether writers wait for one another."""

import asyncio
import json
import time
from collections import Counter
from statistics import median

import asyncpg

from sendledger.client import AsyncClient, Client
from tests.bench import peers, workload
from tests.bench.processes import expect
from tests.bench.report import Table, medians

_CALL, _WHOLE = "Call, µs", "With begin and commit, µs"
_SQL = "select sendledger.enqueue($1, 'invoice', $2, $3)"
_WRITERS = 50
_WAITS = "select wait_event from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"


def run(bench):
    yield _one_writer(bench)
    with bench.app() as app:
        yield asyncio.run(_many_writers(app, bench.size(200)))


def _one_writer(bench):
    count = bench.size(2_000)
    note = "Medians. Both are given the same four variables, and encode them as JSON inside the timed call."
    table = Table(f"Enqueue, one in each of {count:,} transactions", notes=[note])
    with_peer = peers.available(bench, table, [peers.PGQUEUER], describe=False)
    runs = {}
    for _ in range(bench.repeat):
        timings = {}
        for way, timed in (
            ("SQL on asyncpg", lambda app: asyncio.run(_on_asyncpg(app, count, _with_sql))),
            ("client on asyncpg", lambda app: asyncio.run(_on_asyncpg(app, count, _with_client))),
            ("client on psycopg", lambda app: _on_psycopg(app, count)),
        ):
            with bench.app() as app:
                timings[f"sendledger, {way}"] = timed(app)
                expect("queued", app.unfinished(), count)
        for peer in with_peer:
            with bench.copy(None) as url:
                theirs = peer.give(bench, url, "enqueue", [workload.variables(n) for n in range(count)])
            timings |= {f"pgqueuer, client on {driver}": each for driver, each in theirs.items()}
        for who, each in timings.items():
            calls, wholes = zip(*each, strict=True)
            runs.setdefault(who, []).append({_CALL: median(calls) * 1e6, _WHOLE: median(wholes) * 1e6})
    sides = {who: medians(rows) for who, rows in runs.items()}
    table.rows = [{"Through": who, **row} for who, row in sides.items()]
    for who, row in sides.items():
        if with_peer and who.startswith("sendledger"):
            theirs = sides[f"pgqueuer, client on {who.split()[-1]}"]
            table.at_most(f"{who}: call against pgqueuer's", row[_CALL] / theirs[_CALL], 1, "x")
            table.at_most("The same with begin and commit", row[_WHOLE] / theirs[_WHOLE], 1, "x")
    return table


def _with_sql(connection, n):
    return connection.fetchval(_SQL, f"user:{n}", [f"verified:user{n}@example.com"], json.dumps(workload.variables(n)))


def _with_client(connection, n, kind=AsyncClient):
    return kind(connection).enqueue(f"user:{n}", "invoice", [f"verified:user{n}@example.com"], workload.variables(n))


async def _on_asyncpg(app, count, enqueue):
    connection = await asyncpg.connect(app.login_url("app"))
    timings = []
    for n in range(count):
        began = time.perf_counter()
        async with connection.transaction():
            called = time.perf_counter()
            await enqueue(connection, n)
            returned = time.perf_counter()
        timings.append((returned - called, time.perf_counter() - began))
    await connection.close()
    return timings


def _on_psycopg(app, count):
    connection = app.connect("app", autocommit=True)
    timings = []
    for n in range(count):
        began = time.perf_counter()
        with connection.transaction():
            called = time.perf_counter()
            _with_client(connection, n, Client)
            returned = time.perf_counter()
        timings.append((returned - called, time.perf_counter() - began))
    return timings


async def _many_writers(app, rounds):
    connections = [await asyncpg.connect(app.login_url("app")) for _ in range(_WRITERS)]
    watcher = await asyncpg.connect(app.url)
    everyone_has_queued = asyncio.Barrier(_WRITERS)

    async def write(place, connection):
        await connection.execute("set lock_timeout = '10s'")
        for turn in range(rounds):
            async with connection.transaction():
                await _with_sql(connection, turn * _WRITERS + place)
                await everyone_has_queued.wait()

    began = time.perf_counter()
    writing = asyncio.gather(*(write(place, connection) for place, connection in enumerate(connections)))
    looks, waits = 0, Counter()
    while not writing.done():
        waits.update(row["wait_event"] for row in await watcher.fetch(_WAITS))
        looks += 1
        await asyncio.sleep(0.005)
    await writing
    seconds = time.perf_counter() - began
    for connection in (*connections, watcher):
        await connection.close()
    expect("queued", app.unfinished(), rounds * _WRITERS)

    growing = waits.pop("extend", 0)
    row = {"Transactions a second": rounds * _WRITERS / seconds, "Looks at the waiting": looks}
    row |= {"Seen waiting for a lock": waits.total(), "Seen waiting for a table to grow": growing}
    note = "No writer commits until all have queued, so one that waited for another's transaction would fail the run."
    table = Table(f"{_WRITERS} writers at once", [row], [note])
    table.at_most("Waits for another writer's lock", waits.total(), 0)
    return table
