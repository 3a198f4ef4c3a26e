"""Mail through pgqueuer. Besides `load` and `work`, `enqueue FILE` times one job per transaction on each driver."""

import json
import os
import sys
import time
from pathlib import Path

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, Queries, QueueManager

URL = os.environ["DATABASE_URL"]


async def installed():
    connection = await asyncpg.connect(URL)
    queries = Queries(AsyncpgDriver(connection))
    await queries.install()
    return connection, queries


async def load(path):
    messages = json.loads(Path(path).read_text())
    _, queries = await installed()
    began = time.perf_counter()
    for start in range(0, len(messages), 10_000):
        payloads = [json.dumps(message).encode() for message in messages[start : start + 10_000]]
        await queries.enqueue(["mail"] * len(payloads), payloads, [0] * len(payloads))
    print(time.perf_counter() - began)


async def enqueue(path):
    import psycopg
    from pgqueuer.db import SyncPsycopgDriver
    from pgqueuer.queries import SyncQueries

    messages = json.loads(Path(path).read_text())
    connection, queries = await installed()
    timings = {"asyncpg": [], "psycopg": []}
    for message in messages:
        began = time.perf_counter()
        async with connection.transaction():
            called = time.perf_counter()
            await queries.enqueue("mail", json.dumps(message).encode())
            returned = time.perf_counter()
        timings["asyncpg"].append((returned - called, time.perf_counter() - began))
    with psycopg.connect(URL, autocommit=True) as connection:
        queries = SyncQueries(SyncPsycopgDriver(connection))
        for message in messages:
            began = time.perf_counter()
            with connection.transaction():
                called = time.perf_counter()
                queries.enqueue("mail", json.dumps(message).encode())
                returned = time.perf_counter()
            timings["psycopg"].append((returned - called, time.perf_counter() - began))
    print(json.dumps(timings))


async def work():
    import aiohttp

    endpoint = os.environ["POSTMARK_URL"] + "/email"
    headers = {
        "X-Postmark-Server-Token": os.environ["POSTMARK_TOKEN"],
        "Accept": "application/json",
        "Content-Type": "application/json",
    }
    manager = QueueManager(Queries(AsyncpgDriver(await asyncpg.connect(URL))))
    async with aiohttp.ClientSession(headers=headers, connector=aiohttp.TCPConnector(limit=1_000)) as session:

        @manager.entrypoint("mail")
        async def send(job):
            async with session.post(endpoint, data=job.payload, raise_for_status=True) as response:
                await response.read()

        await manager.run(batch_size=250, max_concurrent_tasks=1_000)


if __name__ == "__main__":
    uvloop.run({"load": load, "enqueue": enqueue, "work": work}[sys.argv[1]](*sys.argv[2:]))
