"""One run: trade under faults, let things calm down, and judge."""

import json
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from random import Random

import psycopg
from msgspec import Struct

from tests.chaos import faults
from tests.chaos.judge import Evidence, Verdict, judge
from tests.chaos.plan import Plan
from tests.chaos.world import PATIENCE_SECONDS, NeverStruck, World

_TURN_SECONDS = 0.1
# The app keeps only this far ahead of the provider, so that cancellations race with sending.
_MOST_AHEAD = 5000
_ADDRESS = "'order-' || substring(recipient from '(?:order-|member:)(-?[0-9]+)') || '@example.com'"


class Report(Struct):
    plan: Plan
    verdict: Verdict
    fired: dict[str, int]
    facts: dict[str, int]
    ledger: dict[str, int]
    problems: list[str]  # none, if the run passed
    examples: list[str]
    seconds: float


def run(plan):
    started = time.monotonic()
    lanes = faults.lanes(plan)
    fired = {name: 0 for lane in lanes for name, _ in lane}
    with World(plan) as world:
        world.build()
        with _repeating(world.fleet.tend, 0.03) as tending, _repeating(world.events.deliver, 0.15) as delivering:
            _storm(world, lanes, fired, helpers=[tending, delivering])
            world.heal()
            _wait_for_the_end(world)
        world.fleet.close()
        fired["wrong clock"] = int((world.folder / "sent-by-wrong-clock").exists())
        if plan.pgbouncer:
            fired["batches through PgBouncer"] = world.pooled.records
        return _report(world, fired, started)


@contextmanager
def _repeating(work, pause):
    stop = threading.Event()

    def repeat():
        while not stop.wait(pause):
            work()

    with ThreadPoolExecutor(1) as pool:
        repeating = pool.submit(repeat)
        try:
            yield repeating
        finally:
            stop.set()
    repeating.result()


def _storm(world, lanes, fired, helpers):
    """Lasts until the orders are placed and each lane has been through all its faults."""
    plan, rounds = world.plan, Counter()

    def strike(place, lane):
        random = Random(f"{plan.seed}/{place}")
        while plan.disabled or not rounds[place] or world.shop.done["committed"] < plan.messages:
            for name, fault in random.sample(lane, len(lane)):
                # A long run has rests, so that mail also flows at full speed. A short one has no time for them.
                rest = random.uniform(0.5, 1.5) * max(plan.messages / 50_000, 2 * bool(rounds[place]))
                with suppress(NeverStruck):
                    rested_at = time.monotonic() + min(rest, 3)
                    world.until(lambda at=rested_at: time.monotonic() > at and not world.calm)
                    fault(world, random)
                    fired[name] += 1
                if world.calm:
                    return
            rounds[place] += 1

    with ThreadPoolExecutor(len(lanes)) as pool:
        striking = [pool.submit(strike, place, lane) for place, lane in enumerate(lanes)]
        try:
            _trade(world, lambda: len(+rounds) == len(lanes), helpers + striking)
        finally:
            world.calm = True
    for lane in striking:
        lane.result()


def _trade(world, all_struck, helpers):
    plan, shop, accepted = world.plan, world.shop, world.stand_in.accepted
    per_turn = max(1, min(250, plan.messages // 80))
    gained_at, seen = time.monotonic(), 0
    give_up_at = time.monotonic() + PATIENCE_SECONDS

    while time.monotonic() < gained_at + PATIENCE_SECONDS:
        for helper in helpers:
            if helper.done():
                helper.result()  # raises, if the harness itself has broken
        turn_ends = time.monotonic() + _TURN_SECONDS
        if len(accepted) > seen:
            gained_at, seen = time.monotonic(), len(accepted)
        last = accepted[-1].to if accepted else ""
        if (wanted := plan.messages - shop.done["committed"]) > 0:
            if shop.done["committed"] - shop.done["cancelled"] - seen < _MOST_AHEAD:
                shop.trade(min(per_turn, wanted), last)
        # With a safeguard out, the faults go on until they have found the hole.
        elif all_struck() and (not plan.disabled or _has_copies(accepted) or time.monotonic() > give_up_at):
            return
        else:
            shop.trade(12, last)  # a fault needs mail to strike at
        time.sleep(max(0, turn_ends - time.monotonic()))


def _has_copies(accepted):
    receipts = [record.receipt for record in accepted]
    return len(set(receipts)) < len(receipts)


def _wait_for_the_end(world):
    """Until nothing is left to happen, or the queue has long stopped shrinking."""
    fewest, give_up_at = float("inf"), float("inf")
    with psycopg.connect(world.url, autocommit=True) as connection:
        while time.monotonic() < give_up_at:
            [left] = connection.execute("select count(*) from sendledger.queue").fetchone()
            if not left and not world.fleet.has_sleepers and world.events.idle:
                return
            if left < fewest:
                fewest, give_up_at = left, time.monotonic() + PATIENCE_SECONDS
            time.sleep(0.2)


def _evidence(world, ask):
    probes = {id for [id] in ask("select id::text from sendledger.messages where kind = 'probe'")}
    accepted = [one for one in world.stand_in.accepted if one.receipt not in probes or one.to.startswith("order-")]
    repeated = [receipt for receipt, count in Counter(one.receipt for one in accepted).items() if count > 1]
    leases, slow_calls = defaultdict(list), defaultdict(list)
    for receipt, start, end in ask(
        "select a.receipt_id::text, date_part('epoch', a.at), date_part('epoch', b.lease_until)"
        " from sendledger.attempts a join sendledger.batches b on b.id = a.batch_id"
        " where a.receipt_id = any(%s::uuid[])",
        repeated,
    ):
        leases[receipt].append((start, end))
    (notes := world.folder / "slow-calls").touch()
    for call in map(json.loads, notes.read_text().splitlines()):
        for receipt in call["receipts"]:
            slow_calls[receipt].append((call["checked_at"], call["ended_at"]))
    return Evidence(
        orders=dict(ask("select n, stopped from public.orders")),
        accepted=accepted,
        receipts=ask(f"select {_ADDRESS}, state, reason_code from sendledger.receipts where template = 'note'"),
        leases=leases,
        slow_calls=slow_calls,
        flickered=getattr(world.stand_in, "flickered", {}),
        gap=world.plan.gap,
    )


def _report(world, fired, started):
    with psycopg.connect(world.url) as connection:

        def ask(statement, *values):
            return connection.execute(statement, values or None).fetchall()

        evidence = _evidence(world, ask)
        verdict = judge(evidence)
        ledger = dict(ask("select kind, count(*) from sendledger.entries group by 1 order by 2 desc"))
        examples = [_story(name, found[0], evidence, ask) for name, found in verdict.violations.items() if found]

    stopped = Counter(evidence.orders.values())
    facts = {
        "orders committed": len(evidence.orders),
        **{act: world.shop.done[act] for act in ("rolled back", "repeated", "cancelled, then rolled back")},
        "cancelled in time": stopped[1],
        "cancelled too late": stopped[0],
        "copies at the provider": len(evidence.accepted),
        "events taken in": world.events.taken,
        "processes started": world.fleet.started,
        "deadlocks": world.postgres.log.read_text(errors="replace").count("deadlock detected"),
    }
    problems = [f"{len(found):,} {name}" for name, found in verdict.violations.items() if found]
    problems += [f"never fired: {name}" for name, count in fired.items() if not count]
    _, *tracebacks = (world.folder / "processes.log").read_text(errors="replace").split("Traceback (most recent")
    if tracebacks:
        problems.append(f"{len(tracebacks)} tracebacks")
        examples.append("Traceback (most recent" + tracebacks[0][:6000])
    return Report(world.plan, verdict, fired, facts, ledger, problems, examples, round(time.monotonic() - started, 1))


def _story(violation, to, evidence, ask):
    """The ledger of one address, beside what the provider saw."""
    receipts = [id for [id] in ask(f"select id::text from sendledger.receipts where {_ADDRESS} = %s", to)]
    lines = ask(
        "select date_part('epoch', at), concat_ws(' ', kind, reason, code, 'in batch ' || batch_id)"
        " from sendledger.ledger where receipt_id = any(%s::uuid[])",
        receipts,
    )
    lines += [(one.at, "THE PROVIDER ACCEPTS A COPY") for one in evidence.accepted if one.to == to]
    lines.sort()
    return "\n".join([f"{violation}: {to}", *(f"  {at - lines[0][0]:7.3f}  {what}" for at, what in lines)])
